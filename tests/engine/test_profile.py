from concurrent.futures import ThreadPoolExecutor

import pytest
from families import FAMILIES, Work, outcome

import latred
from latred import blas


def test_calls_and_bytes_are_counted_inside_the_block_only(xp):
    x, y = xp.ones(1000), xp.ones(1000)
    blas.axpy_norm(1, x, y)
    with latred.profile() as outer:
        assert blas.axpy_norm(1, x, y) == 9000
        with latred.profile() as inner:
            blas.axpy_norm(1, x, y)
            blas.norm2([x, y])
    blas.axpy_norm(1, x, y)

    counts = {name: (tally.calls, tally.bytes) for name, tally in outer.items()}
    assert counts == {"axpy_norm": (2, 2 * 3 * 8000), "norm2": (1, 2 * 8000)}
    tally = inner["axpy_norm"]
    assert tally.calls == 1
    assert tally.gigabytes_per_second == pytest.approx(24000e-9 / tally.seconds)
    assert all(word in str(outer) for word in ("axpy_norm", "norm2", "calls", "GB/s"))


@pytest.mark.slow
def test_every_family_is_seen_and_left_unchanged(xp):
    with latred.profile() as profile:
        observed = [outcome(xp, family) for family in FAMILIES]
    assert observed == [outcome(xp, family) for family in FAMILIES]
    assert profile.keys() >= {
        *("block.caxpy", "block.rotate", "block.c_dot_product", "timeslice.norm2"),
        *("reduce", "transform_reduce", "Segments.normalize", "Segments.reduce"),
        *("mixing", "Aggregates.restrict", "Aggregates.prolong"),
    }


def test_other_threads_and_refused_calls_are_left_out(xp):
    work = Work(xp)
    with latred.profile() as profile, ThreadPoolExecutor(1) as pool:
        pool.submit(work.blas).result()
        with pytest.raises(ValueError, match="shape"):
            blas.axpy(1, xp.ones(2), xp.ones(3))
    assert not profile
