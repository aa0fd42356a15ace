"""What the built-in reductions are made of, beyond the arithmetic that users have too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from latred.compiler import operations as op
from latred.compiler.trace.steps import Converted, Custom, Fragments, Reduction
from latred.compiler.trace.symbols import Result, Symbol, apply


def re_dot(x: Any, y: Any) -> Any:
    """One element's term of Re⟨x,y⟩, in float64."""
    return apply(op.RE_DOT, x, y)


def dot(x: Any, y: Any) -> Any:
    """One element's term of ⟨x,y⟩, in float64."""
    return apply(op.DOT, x, y)


def dot_of_its_kind(x: Any, y: Any) -> Any:
    """The same, which is real if both are."""
    return apply(op.VDOT, x, y)


def site_sum(term: Any) -> Any:
    """Add a term over a site's elements, in component order."""
    return apply(Reduction.SITE_SUM, term)


def root(squares: Any) -> Any:
    """That of a sum of squares."""
    return apply(op.ROOT_OF_SQUARES, squares)


def index(x: Any) -> Any:
    """An element's position in its segment, counted over all ranks."""
    return apply(op.INDEX, x)


def by_precision(x: Any, double: Any, single: Any) -> Any:
    """Choose by the precision that x is worked in. The other choice costs nothing."""
    return apply(op.BY_PRECISION, x, double, single)


def magnitudes(x: Any) -> Any:
    """The absolute value of each part: |re| + i|im|."""
    return apply(op.MAGNITUDES, x)


def reverse(x: Any) -> Any:
    """Reverse the order of values. This is its own inverse."""
    return apply(op.REVERSED, x)


def real_only(x: Any) -> Any:
    """Return x, and make the call an error if it is complex."""
    return apply(op.REAL_ONLY, x)


def _result(symbol: Symbol) -> float:
    """A Result, typed as the number that the caller will get."""
    return cast(float, Result(symbol.tape, symbol.read()))


def _symbol(result: Any) -> Symbol:
    return Symbol(result.tape, result.step, uniform=False)


def total(term: Any) -> float:
    """Sum over elements or sites, in no order."""
    return _result(apply(Reduction.TOTAL, term))


def site_total(x: Any) -> Any:
    """Sum over sites, and keep the site's shape."""
    if not x.tape.is_users:
        x.refuse_numpy("sum")
    x.tape.need_sites()
    return _result(apply(Reduction.SITE_TOTAL, x))


def count(like: Any) -> float:
    """How many elements, or sites, a total of such terms would have."""
    return total(apply(op.ONE, like))


def mean(term: Any) -> float:
    """The mean of sites' terms, or 0 if there are none. A phase weights a term, not their count."""
    if sites := term.tape.phased_sites:
        return total(term / sites)
    return finish(lambda sum, sites: sum / np.maximum(sites, 1.0), total(term), count(term))


def largest(x: Any) -> Any:
    """The largest real or imaginary part."""
    return _result(apply(Reduction.LARGEST, x))


def tagged_largest(x: Any, tag: Any) -> tuple[Any, Any]:
    """The largest real or imaginary part, and the smallest tag among its ties."""
    both = apply(Reduction.TAGGED, x, tag)
    return _result(apply(op.REAL, both)), _result(apply(op.IMAG, both))


def custom(x: Any, fragments: Fragments) -> Any:
    """Reduce with a user's C fragments."""
    return _result(apply(Custom(fragments), x, index(x)))


def restored(result: Any) -> Any:
    """Undo `reverse` on a complete result."""
    return _result(reverse(_symbol(result)))


def converted(result: Any, dtype: np.dtype[Any]) -> Any:
    """Deliver a real result as another type."""
    return _result(apply(Converted(dtype), _symbol(result)))


def finish(function: Callable[..., Any], *results: Any) -> float:
    """Apply a function to complete results, in float64, once, at the end of the kernel."""
    wide = (apply(op.WIDENED, _symbol(r)) for r in results)
    return _result(function(*wide))
