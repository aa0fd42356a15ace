"""The solves behind `latred solve`."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from latred import SpinorField, blas, qcd, solvers

# What one low-precision solve gains, when it preconditions a double-precision one.
INNER_RTOL = {"single": 1e-4, "half": 1e-2, "quarter": 0.3}

# A batch has as many sources as fit in this, at nine fields of one parity each.
_BATCH_BYTES, _FIELDS_A_SOURCE = 4 << 30, 9


def columns(
    wilson: qcd.Wilson, args: argparse.Namespace, callback: Any
) -> Iterator[solvers.Result]:
    """Solve for each point source."""
    sources = qcd.point_sources(wilson.lattice, wilson.device)
    if not args.even_odd:
        yield from (_invert(wilson, source, args, callback) for source in sources)
        return
    schur, in_batches = wilson.schur, (args.solver, args.precision) == ("cg", "double")
    room = _BATCH_BYTES // (_FIELDS_A_SOURCE * wilson.lattice.local_volume * 96)
    while batch := list(itertools.islice(sources, max(1, room * in_batches))):
        reduced = [schur.reduced(source) for source in batch]
        if in_batches:
            schur.dagger(bs := [b.zeros_like() for b in reduced], reduced)
            reduced.clear()
            show = callback and (lambda member, *state: callback(*state))
            results = solvers.batch_cg(
                schur.normal, bs, None, args.rtol, args.maxiter, callback=show
            )
        else:
            results = [_invert(schur, b, args, callback) for b in reduced]
        for source, result in zip(batch, results, strict=True):
            yield replace(result, x=schur.completed(result.x, source))


def _invert(
    D: qcd.Wilson | qcd.Schur, source: SpinorField, args: argparse.Namespace, callback: Any
) -> solvers.Result:
    """Solve D x = source."""
    options = {"rtol": args.rtol, "maxiter": args.maxiter, "callback": callback}
    if args.solver == "cg":
        b = source.zeros_like()
        D.dagger(b, source)
        if args.precision == "double":
            return solvers.cg(D.normal, b, **options)
        return solvers.mixed_cg(D.normal, b, precision=args.precision, **options)

    solver = {"bicgstab": solvers.bicgstab, "gcr": solvers.gcr}[args.solver]
    if args.precision == "double":
        return solver(D, source, **options)

    spent, rtol = 0, INNER_RTOL[args.precision]

    def inner_solve(out: SpinorField, r: SpinorField) -> None:
        nonlocal spent
        inner = solver(D, r.to(args.precision), rtol=rtol, maxiter=args.maxiter - spent)
        spent += inner.iterations
        blas.copy(out, inner.x)

    result = solvers.gcr(D, source, M=inner_solve, **options)
    return replace(result, iterations=spent)
