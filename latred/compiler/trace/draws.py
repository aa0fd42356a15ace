"""What a parameter that is annotated `latred.Random` stands for in a body."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, NoReturn

from latred.compiler import operations as op
from latred.compiler.operations import Operation
from latred.compiler.positions import places_in
from latred.compiler.trace.symbols import Symbol, apply
from latred.compiler.trace.tape import expression

_USAGE = (
    "A latred.Random has only uniform(shape) and normal(shape), so scale their numbers yourself. "
    "An integer below n is np.floor(n * rng.uniform())."
)


class Generator:
    """Each number depends only on the seed, the site, and how many were drawn there before it."""

    def __init__(self, key: Symbol) -> None:
        self._key, self._drawn = key, 0

    def uniform(self, shape: int | Iterable[int] = (), *numpys: Any, **named: Any) -> Any:
        """Numbers that lie strictly between 0 and 1."""
        return self._draw(op.UNIFORM, shape, bool(numpys or named))

    def normal(self, shape: int | Iterable[int] = (), *numpys: Any, **named: Any) -> Any:
        """Real Gaussian numbers, with mean 0 and variance 1."""
        return self._draw(op.NORMAL, shape, bool(numpys or named))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f".{name} cannot be drawn in a fusion. {_USAGE}")

    def _draw(self, operation: Operation, shape: Any, has_more_arguments: bool) -> Any:
        tape = self._key.tape
        if has_more_arguments:
            raise TypeError(f"{tape.name}: a draw takes only a shape. {_USAGE}{expression()}")
        try:
            extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        except TypeError:
            extents = (-1,)
        if min(extents, default=1) < 1:  # a 0 is surely meant as NumPy's mean, or lower bound
            raise TypeError(
                f"{tape.name}: the shape of a draw is {shape!r}. Pass a positive integer or a "
                f"tuple of them, and scale the numbers yourself.{expression()}"
            )
        tape.check_size(count := math.prod(extents))
        numbers, self._drawn = self._drawn + places_in(extents), self._drawn + count
        return apply(operation, self._key, Symbol(tape, tape.site_number(), False), numbers)
