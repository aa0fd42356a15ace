"""A body past a limit is refused before it has taken much memory, and tracing leaves no trace."""

import numpy as np
import pytest
from common import allocating_less_than
from interpreter.calls import Call
from interpreter.reference import assert_as_numpy, fields

import latred
from latred import Lattice, LatticeField, shift
from latred.compiler import limits, site_trace
from latred.compiler.trace import tape


def refused(body, site, message):
    with pytest.raises(ValueError, match=message):
        latred.fused(body)(LatticeField.zeros(Lattice((2, 2, 2, 2)), site))


def endless(x):
    while True:
        x = x + 1


def everywhere(x):
    x = x.real > 0  # and no scratch field holds a mask
    for k in range(40):
        x = x + shift(x, k % 4, 3 ** (k // 4))
    return x


def smeared_50_times(x):
    x = x.real > 0
    for _ in range(50):
        x = x + sum(shift(x, mu) + shift(x, mu, -1) for mu in range(4))
    return x


def along(axis, length):
    return np.zeros((length,) + (1,) * axis, int)


@pytest.mark.parametrize(
    ("body", "site", "message"),
    [
        (lambda x: x, (2**17 + 1,), "262144"),
        (lambda x: np.einsum("ij,jk,kl->il", x, x, x), (128, 128), "16777216 terms"),
        (lambda x: np.concatenate([x] * 30000), (2**15,), "elements"),
        (lambda x: np.block([x] * 30000), (2**15,), "elements"),
        (lambda x: np.outer(x, x), (2**15,), "elements"),
        (lambda x: np.kron(x, x), (2**15,), "elements"),
        (lambda x: x[:, None] * x, (2**15,), "elements"),
        (lambda x: x[:, None] @ x[None], (2**15,), "elements"),
        (lambda x: np.dot(x[:, None], x[None]), (2**15,), "elements"),
        (lambda x: np.tensordot(x, x, 0), (2**15,), "elements"),
        (lambda x: x[along(0, 1000), along(1, 1000), along(2, 1000)], (2, 2, 2), "elements"),
        (lambda x: x[[0] * 30000], (2, 2**14), "elements"),
        (lambda x: latred.take(np.ones((2, 2**15)), x.real), (2**15,), "elements"),
        (lambda x: np.linalg.solve(x[:, None], x[None]), (2**13, 2, 2), "elements"),
    ],
)
def test_what_multiplies_out_is_refused_before_it_is_made(body, site, message):
    with allocating_less_than(64 << 20):
        refused(body, site, message)


@pytest.mark.parametrize("body", [everywhere, smeared_50_times])
def test_nested_shifts_are_refused_before_they_are_applied(monkeypatch, body):
    """Under a fortieth of the limit, since it takes long to follow each allocation."""
    monkeypatch.setattr(site_trace, "MAX_ARRAYS", limits.MAX_ARRAYS // 40)
    with allocating_less_than(8 << 20):
        refused(body, (2,), "with its shifts")


def test_a_body_that_never_ends_is_refused():
    refused(endless, (2,), "65536 steps")


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupt_while_tracing_leaves_later_calls_working(interrupt):
    def interrupted(x):
        shift(x, 0)
        raise interrupt

    def body(x):
        return latred.shift(x, 1)

    (x,) = fields((2,))
    with pytest.raises(interrupt):
        latred.fused(interrupted)(x.described)
    assert tape.current.get() is None
    assert isinstance(shift(x.described, 0, 0), LatticeField)  # and no symbol on a stale tape
    assert_as_numpy(Call(body, x).run(), body, x)
