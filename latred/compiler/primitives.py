"""What the built-in reductions are made of, beyond the arithmetic that users have too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from latred.compiler.ir import Fragments
from latred.compiler.symbols import Result, Symbol, apply


def re_dot(x: Any, y: Any) -> Any:
    """One element's term of Re⟨x,y⟩, in float64."""
    return apply("re_dot", x, y)


def dot(x: Any, y: Any) -> Any:
    """One element's term of ⟨x,y⟩, in float64."""
    return apply("dot", x, y)


def site_sum(term: Any) -> Any:
    """Add a term over a site's elements, in component order."""
    return apply("site_sum", term)


def index(x: Any) -> Any:
    """An element's position in its segment, counted over all ranks."""
    return apply("index", x)


def by_precision(x: Any, double: Any, single: Any) -> Any:
    """Choose by the precision that x is worked in. The other choice costs nothing."""
    return apply("by_precision", x, double, single)


def magnitudes(x: Any) -> Any:
    """The absolute value of each part: |re| + i|im|."""
    return apply("magnitudes", x)


def reverse(x: Any) -> Any:
    """Reverse the order of values. This is its own inverse."""
    return apply("reversed", x)


def real_only(x: Any) -> Any:
    """Return x, and make the call an error if it is complex."""
    return apply("real_only", x)


def _result(symbol: Symbol) -> float:
    """A Result, typed as the number that the caller will get."""
    return cast(float, Result(symbol.tape, symbol.read()))


def _symbol(result: Any) -> Symbol:
    return Symbol(result.tape, result.step, uniform=False)


def total(term: Any) -> float:
    """Sum over elements or sites, in no order."""
    return _result(apply("total", term))


def site_total(x: Any) -> Any:
    """Sum over sites, and keep the site's shape."""
    if not x.tape.is_users:
        x.refuse_numpy("sum")
    x.tape.need_sites()
    return _result(apply("site_total", x))


def count(like: Any) -> float:
    """How many elements, or sites, a total of such terms would have."""
    return total(apply("one", like))


def mean(term: Any) -> float:
    """The mean of sites' terms, or 0 if there are none. A phase weights a term, not their count."""
    if sites := term.tape.phased_sites:
        return total(term / sites)
    return finish(lambda sum, sites: sum / np.maximum(sites, 1.0), total(term), count(term))


def largest(x: Any) -> Any:
    """The largest real or imaginary part."""
    return _result(apply("largest", x))


def tagged_largest(x: Any, tag: Any) -> tuple[Any, Any]:
    """The largest real or imaginary part, and the smallest tag among its ties."""
    both = apply("tagged", x, tag)
    return _result(apply("real", both)), _result(apply("imag", both))


def custom(x: Any, fragments: Fragments) -> Any:
    """Reduce with a user's C fragments."""
    return _result(apply("custom", x, index(x), detail=fragments))


def restored(result: Any) -> Any:
    """Undo `reverse` on a complete result."""
    return _result(reverse(_symbol(result)))


def converted(result: Any, dtype: np.dtype[Any]) -> Any:
    """Deliver a real result as another type."""
    return _result(apply("converted", _symbol(result), detail=dtype))


def finish(function: Callable[..., Any], *results: Any) -> float:
    """Apply a function to complete results, in float64, once, at the end of the kernel."""
    wide = (apply("widened", _symbol(r)) for r in results)
    return _result(function(*wide))
