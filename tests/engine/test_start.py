"""`.start` and `.wait` in one process. tests/ranks has them over ranks."""

import numpy as np
import pytest
from common import bits, captured, host, integer_fields, wide

from latred import Aggregates, Lattice, Slices, blas, block

LATTICE = Lattice((4, 2, 2, 6))


def test_many_are_under_way_and_end_in_any_order(device):
    x, y = integer_fields(device, 2, LATTICE)
    expected = [np.sum((wide(y) + k * wide(x)).view(float) ** 2) for k in range(1, 21)]
    pending = [blas.axpy_norm.start(1, x, y) for _ in range(20)]
    assert [p.wait() for p in pending[::-1]] == expected[::-1]
    assert blas.axpy_norm.start(a=-1, x=x, y=y).wait() == expected[-2]
    assert pending[0].wait() == expected[0]


def test_every_kind_of_result_is_that_of_the_plain_call(device, xp):
    x, y = integer_fields(device, 2, LATTICE)
    for operation, *args in [
        (blas.c_dot_product_norm_a, x, y),
        (blas.norm2, [x, y]),
        (blas.norm2, []),
        (block.c_dot_product, [x] * 70, [y] * 60),
        (blas.c_dot_product.over(Slices()), x, y),
    ]:
        assert bits(operation.start(*args).wait()) == bits(operation(*args))
    over = blas.norm2.over(Aggregates(LATTICE, (2, 2, 2, 2)))
    assert bits(over.start(x).wait().data) == bits(over(x).data)
    assert host(blas.norm2.start(x, out=xp.zeros(1)).wait()) == blas.norm2(x)
    assert blas.ax.start(2, x).wait() is None


def test_a_start_leaves_the_gpu_to_its_work(cupy):
    (x,) = integer_fields("cuda", 1, LATTICE)
    blas.norm2.start(x).wait()
    gate = cupy.cuda.alloc_pinned_memory(4)
    flag = np.frombuffer(gate, np.int32, 1)
    flag[0] = 0
    source = 'extern "C" __global__ void hold(volatile int* flag) { while (!*flag); }'
    cupy.RawKernel(source, "hold")((1,), (1,), (np.uint64(gate.ptr),))
    pending = blas.norm2.start(x)  # which would never return if it waited
    flag[0] = 1
    assert pending.wait() == np.sum(wide(x).view(float) ** 2)
    with pytest.raises(ValueError, match="captured"):
        captured(cupy, lambda: blas.norm2.start(x))
