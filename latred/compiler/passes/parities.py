"""Sets of parities, and which of them each step of a tape can be worked out on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from latred.compiler.trace.steps import Complete, Joined, Placed, Read, Scatter, Shift, Step
from latred.geometry.domain import Subset
from latred.geometry.lattice import FIFTH_AXIS

EVEN, ODD, BOTH = 1, 2, 3
SUBSET_OF: dict[int, Subset] = {EVEN: "even", ODD: "odd", BOTH: "full"}
PARITIES_OF = {subset: parities for parities, subset in SUBSET_OF.items()}


def each_of(parities: int) -> list[int]:
    return [parity for parity in (EVEN, ODD) if parities & parity]


def reached(parities: int, shift: Shift, odd_axes: frozenset[int]) -> int:
    """Where a shift leads from these. Across an odd extent, a neighbour has the site's parity."""
    if parities == BOTH or shift.axis == FIFTH_AXIS or not shift.steps:
        return parities
    return BOTH if shift.axis in odd_axes else parities ^ BOTH * (shift.steps % 2)


class Supply(NamedTuple):
    """The parities that all the fields of a value can supply, and why those are not both.

    A value that reads no field `is_free`. It has all sites, but counts as having those of any field
    that it was made like.
    """

    parities: int = BOTH
    is_free: bool = True
    cause: str = ""

    def covers(self, parities: int) -> bool:
        return self.is_free or self.parities & parities == parities


def supplies(
    steps: Sequence[Step], of_parameters: dict[int, Supply], odd_axes: frozenset[int]
) -> list[Supply]:
    found: list[Supply] = []
    for op, inputs in steps:
        given = [found[step] for step in inputs]
        if isinstance(op, Read):
            supply = of_parameters[op.position]
        elif isinstance(op, Complete) or not given:
            supply = Supply()
        elif isinstance(op, Scatter) and op.places is None:
            supply = given[0]._replace(is_free=True) if given[1].is_free else given[1]
        elif isinstance(op, Joined):
            supply = Supply(BOTH, False)
        elif isinstance(op, Placed) and op.parities and given[0].covers(op.parities):
            supply = Supply(op.parities, False, f"a gradient is {SUBSET_OF[op.parities]}")
        elif isinstance(op, Shift):
            supply = _shifted(given[0], op, odd_axes)
        else:
            supply = _common(given)
        found.append(supply)
    return found


def _shifted(supply: Supply, shift: Shift, odd_axes: frozenset[int]) -> Supply:
    if supply.parities in (0, BOTH):
        return supply
    if (parities := reached(supply.parities, shift, odd_axes)) != BOTH:
        return supply._replace(parities=parities)
    cause = (
        f"{supply.cause}, and is shifted along an odd extent, across whose boundary a neighbour "
        "has the site's own parity"
    )
    return supply if supply.is_free else Supply(0, False, cause)


def _common(given: list[Supply]) -> Supply:
    bound = [supply for supply in given if not supply.is_free]
    first = min(bound or given, key=lambda supply: supply.parities)
    other = next((x for x in bound if not x.covers(first.parities)), None)
    if other is None:
        return first
    return Supply(0, False, " and ".join(dict.fromkeys((first.cause, other.cause))))
