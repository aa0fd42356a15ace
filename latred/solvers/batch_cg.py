"""Conjugate gradients for several right-hand sides at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import is_not
from typing import Any

from latred import Field, blas, default_arithmetic
from latred.docstrings import with_parameters
from latred.solvers.docstrings import OPERATOR, PARAMETERS
from latred.solvers.exactness import in_any_precision, is_marked
from latred.solvers.operators import is_function
from latred.solvers.problem import Problem
from latred.solvers.result import Result

# A batch of each new length must be prepared, at the cost of moving so much for each member.
_PREPARING_BYTES = 16 << 10
_KIND = "{} {} of shape {} with sites {} on {}"


class _Member:
    """One system, with the vectors and numbers that `cg` keeps for it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.x, self.r = problem, problem.x, problem.r
        self.p, self.ap = problem.space.zeros(), problem.space.zeros()
        self.z = self.r if problem.M is None else problem.space.zeros()
        self.rr = self.rz = self.alpha = 0.0
        self._cycles = problem.cycles()
        self.result: Result | None = None

    def restarts(self) -> bool:
        """Start from the true residual, unless the solve has ended."""
        if (rr := next(self._cycles, None)) is None:
            self.result = self.problem.result()
            return False
        self.rr = self.rz = rr
        if self.problem.M:
            self.problem.M(self.z, self.r)
            self.rz = blas.re_dot_product(self.r, self.z)
        blas.copy(self.p, self.z)
        return True

    def idles(self) -> None:
        """Stay in the batch after the end, with vectors that change nothing."""
        for vector in (self.r, self.z, self.p, self.ap):
            blas.zero(vector)


@default_arithmetic()
@with_parameters(
    PARAMETERS,
    A=(OPERATOR, "A matrix, or a function of (outs, xs), which list the members still running."),
    bs=("iterable of Field or array", "Right-hand sides of one kind and shape."),
    x0=("list of Field or array", "A first guess for each."),
    M=(OPERATOR, "A preconditioner as for `cg`, in one of the forms of A."),
    callback=("callable", "It gets the member's number, the iteration and the residual."),
)
def batch_cg(
    A: Any,
    bs: Iterable[Any],
    x0: Sequence[Any] | None = None,
    rtol: float = 1e-10,
    maxiter: int | None = None,
    *,
    M: Any = None,
    callback: Callable[[int, int, float], object] | None = None,
    heavy_quark_tol: float | None = None,
    atol: float = 0.0,
) -> list[Result]:
    """Solve A·x = b for several b at once, each with the bits and the count of `cg` alone.

    Returns
    -------
    list of Result
        One for each b.

    Examples
    --------
    >>> A, b = np.diag([1.0, 2.0, 4.0]), np.ones(3)
    >>> [result.x for result in solvers.batch_cg(A, [b, 4 * b])]
    [array([1.  , 0.5 , 0.25]), array([4., 2., 1.])]
    """
    if callable(bs) or hasattr(bs, "shape") or not isinstance(bs, Iterable):
        raise TypeError(
            f"batch_cg: bs is a {type(bs).__name__}. Pass A, then a list of right-hand sides."
        )
    if not (callback is None or callable(callback)):
        raise TypeError(f"batch_cg: callback is a {type(callback).__name__}. Pass a function.")
    sources = list(bs)
    guesses = [None] * len(sources) if x0 is None else list(x0)
    if len(guesses) != len(sources):
        raise ValueError(f"batch_cg: x0 has {len(guesses)} guesses for {len(sources)} sources.")
    members = []
    for k, (b, guess) in enumerate(zip(sources, guesses, strict=True)):
        own_callback = callback and partial(callback, k)
        options = rtol, maxiter, own_callback, _on_one(M), heavy_quark_tol, atol
        members.append(_Member(Problem("batch_cg", _on_one(A), b, guess, *options)))
        if (ours := _kind(members[k].x)) != (first := _kind(members[0].x)):
            kinds = " against ".join(_KIND.format(*kind) for kind in (ours, first))
            raise ValueError(
                f"batch_cg: bs[{k}] is unlike bs[0]: {kinds}. Pass sources of one kind."
            )

    batch = running = [member for member in members if member.restarts()]
    while running:
        _iterate(A, M, running, batch)
        if due := [m for m in running if not m.problem.goes_on(m.rr)]:
            for member in due:
                member.problem.claim_product()
            _apply(A, [m.problem.A for m in due], due, [m.r for m in due], [m.x for m in due])
            ended = [member for member in due if not member.restarts()]
            running = [member for member in running if not member.result]
            if _may_idle(len(batch) - len(running), batch):
                for member in ended:
                    member.idles()
            else:
                batch = running
    return [member.result for member in members if member.result]


def _may_idle(count: int, batch: list[_Member]) -> bool:
    """Whether so many members that have ended cost less than a new batch. Ranks must agree."""
    x = batch[0].x
    if x.comm is not None or x.precision in ("half", "quarter"):  # which would be encoded anew
        return False
    return count * max(x.nbytes, 2 * _PREPARING_BYTES) < len(batch) * _PREPARING_BYTES


def _iterate(A: Any, M: Any, running: list[_Member], batch: list[_Member]) -> None:
    """The batch may have idle members too. Their p is 0, and a step of −0 keeps every bit of x."""
    p, ap = [m.p for m in batch], [m.ap for m in batch]
    _apply(
        A, [m.problem.A for m in running], running, [m.ap for m in running], [m.p for m in running]
    )
    going = []
    for m, pap in zip(batch, blas.re_dot_product(p, ap).tolist(), strict=True):
        if m.result or (0 < pap < math.inf and 0 < m.rz < math.inf):
            m.alpha = -0.0 if m.result else m.rz / pap
            going.append(m)
            continue
        if pap == 0 == m.problem.iterations:
            m.problem.A(m.ap, m.p)  # which raises if A sets nothing
        m.problem.fail(pap, m.rz)

    norms = blas.axpy_norm([-m.alpha for m in going], [m.ap for m in going], [m.r for m in going])
    for m, rr in zip(going, norms.tolist(), strict=True):
        m.rr = rr
        if not rr < math.inf:
            m.problem.fail(rr)
    going = [m for m in going if m.rr < math.inf]
    z, rz, busy = [m.z for m in going], [m.rr for m in going], [m for m in going if not m.result]
    if M is not None and busy:
        _apply(M, [m.problem.M for m in busy], busy, [m.z for m in busy], [m.r for m in busy])
        rz = blas.re_dot_product([m.r for m in going], z).tolist()

    beta = [0.0 if m.result else new / m.rz for m, new in zip(going, rz, strict=True)]
    blas.axpy_zpbx([m.alpha for m in going], [m.p for m in going], [m.x for m in going], z, beta)
    for m, new in zip(going, rz, strict=True):
        if not m.result:
            m.rz = new
            m.problem.count(m.rr)


def _apply(
    A: Any, alone: Sequence[Any], members: list[_Member], outs: list[Field], xs: list[Field]
) -> None:
    if is_function(A):
        shows = [member.problem.space.show for member in members]
        _on_lists(A, *([show(v) for show, v in zip(shows, vs, strict=True)] for vs in (outs, xs)))
    else:
        for operator, out, x in zip(alone, outs, xs, strict=True):
            operator(out, x)


def _on_lists(function: Any, outs: list[Any], xs: list[Any]) -> None:
    """A function that was written for `cg` fails in many ways, none of which names the cause."""
    given = outs.copy()
    try:
        function(given, xs)
        if len(given) != len(outs) or any(map(is_not, given, outs)):
            raise TypeError("batch_cg: the operator replaced its outputs. Set each in place.")
    except Exception as error:
        error.add_note("batch_cg calls A and M with two lists, (outs, xs).")
        raise


def _on_one(A: Any) -> Any:
    if not is_function(A):
        return A

    def on_one(out: Any, x: Any) -> None:
        _on_lists(A, [out], [x])

    return in_any_precision(on_one) if is_marked(A) else on_one


def _kind(x: Field) -> tuple[object, ...]:
    return x.precision, x.dtype, x.shape, x.site_shape, x.device
