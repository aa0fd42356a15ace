"""The terms of a sum within a site, in their documented order, without listing them all."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latred.compiler.limits import MAX_ELEMENTS, MAX_TERMS
from latred.compiler.positions import Places
from latred.compiler.tables import ByContent, content_of
from latred.compiler.trace.subscripts import Labels, labels_of
from latred.lazy import lazy

_MAX_LISTED = 1 << 20  # combinations of the indices that constants have


class TooLarge(Exception):
    """Its argument says what has how many terms."""


class Rows(NamedTuple):
    """Some elements of the result that have equally many terms. Each table has a row for each."""

    places: Places
    factors: NDArray[Any]  # the product of the constants, in each term
    columns: list[Places]  # in each operand


@dataclass(frozen=True, eq=False)
class Contraction(ByContent):
    """The indices that no constant has merely repeat the rows, at `offsets` in the result and at
    `operand_offsets` in the operands. An element in no row is zero."""

    shape: tuple[int, ...]
    rows: list[Rows]
    offsets: Places
    operand_offsets: list[Places]
    is_complex: bool = False

    @lazy
    def terms(self) -> int:
        return sum(rows.factors.size for rows in self.rows) * self.offsets.size

    def content(self) -> Hashable:
        tables = [t for r in self.rows for t in (r.places, r.factors, *r.columns)]
        tables += [self.offsets, *self.operand_offsets]
        return self.is_complex, *map(content_of, tables)

    @lazy
    def owners(self) -> Places:
        """For each element: which Rows has it or else −1, in which row, and at which offset."""
        owners = np.full((math.prod(self.shape), 3), -1)
        for number, rows in enumerate(self.rows):
            row, offset = np.indices((rows.places.size, self.offsets.size))
            found = np.stack([np.full_like(row, number), row, offset], -1)
            owners[rows.places[:, None] + self.offsets] = found
        return owners

    def used(self, operand: int) -> Places:
        """The places in it that some term has."""
        columns = np.unique(np.concatenate([[], *(r.columns[operand].ravel() for r in self.rows)]))
        return np.unique(
            np.add.outer(columns.astype(int), np.unique(self.operand_offsets[operand]))
        )

    def only(self, needed: NDArray[np.bool_]) -> Contraction:
        """The same, but with zeros in place of the elements that are not needed."""
        masks = [needed[rows.places[:, None] + self.offsets] for rows in self.rows]
        if all(mask.all() for mask in masks):
            return self
        kept, tables = np.concatenate(masks).any(0), [self.offsets, *self.operand_offsets]
        is_regular = all((mask == np.outer(mask.any(1), kept)).all() for mask in masks)
        listed = []
        for rows, mask in zip(self.rows, masks, strict=True):
            row, offset = np.nonzero(mask.any(1)[:, None] if is_regular else mask)
            first, *starts = (table[offset] * (not is_regular) for table in tables)
            columns = [x[row] + at[:, None] for x, at in zip(rows.columns, starts, strict=True)]
            listed += [Rows(rows.places[row] + first, rows.factors[row], columns)] * bool(row.size)
        offsets, *others = (x[kept] if is_regular and listed else np.zeros(1, int) for x in tables)
        return Contraction(self.shape, listed, offsets, others, self.is_complex)


def sum_of(terms: Places, shape: tuple[int, ...]) -> Contraction:
    """Each element adds up a row of places in one operand."""
    if terms.size and ((steps := terms - terms[0]) == steps[:, :1]).all() and steps.min() >= 0:
        first = Rows(np.zeros(1, int), np.ones((1, terms.shape[1]), int), [terms[:1]])
        return Contraction(shape, [first], np.arange(len(terms)), [steps[:, 0]])
    rows = [Rows(np.arange(len(terms)), np.ones(terms.shape, int), [terms])] * bool(terms.size)
    return Contraction(shape, rows, np.zeros(1, int), [np.zeros(1, int)])


def einsum(subscripts: str, operands: Sequence[Any]) -> Contraction:
    """An operand is a constant array, or the shape of one that varies. NumPy has checked them."""
    if all(isinstance(operand, tuple) for operand in operands):
        return _without_constants(subscripts, tuple(operands))
    return _einsum(subscripts, operands)


@lru_cache(256)
def _without_constants(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Contraction:
    return _einsum(subscripts, shapes)


def _einsum(subscripts: str, operands: Sequence[Any]) -> Contraction:
    shapes = [x if isinstance(x, tuple) else x.shape for x in operands]
    labelled, output = labels_of(subscripts, shapes)
    extents: dict[Hashable, int] = {}
    for labels, shape in zip(labelled, shapes, strict=True):
        for label, extent in zip(labels, shape, strict=True):
            extents[label] = extent if extents.get(label, 1) == 1 else extents[label]
    shape = tuple(extents[label] for label in output)
    if math.prod(shape) > MAX_ELEMENTS:
        raise TooLarge(f"a value may have {MAX_ELEMENTS} elements, but this has {shape}")

    listed, factors = _Combinations(extents), np.ones(1, int)
    for labels, constant in zip(labelled, operands, strict=True):
        if not isinstance(constant, tuple):
            factors = factors[listed.extend(labels, _MAX_LISTED)]
            factors = _product(factors, constant.ravel()[listed.places(labels, constant.shape)])
            factors = factors[listed.keep(np.flatnonzero(factors))]
    repeated, summed = _Combinations(extents), [label for label in extents if label not in output]
    free = [label for label in output if label not in listed.indices]
    spanned = math.prod(extents[label] for label in extents if label not in listed.indices)
    if (count := listed.count * spanned) > MAX_TERMS:
        raise TooLarge(f"a contraction may have {MAX_TERMS} terms, but this has {count}")
    factors = factors[listed.extend(summed, MAX_TERMS)]
    repeated.extend(free, MAX_TERMS)

    places = listed.places(output, shape)
    order = np.lexsort([*(listed.indices[label] for label in reversed(summed)), places])
    symbols = [pair for pair in zip(labelled, operands, strict=True) if isinstance(pair[1], tuple)]
    columns = [listed.places(*symbol) for symbol in symbols]
    elements, starts, counts = np.unique(places[order], return_index=True, return_counts=True)
    rows = []
    for count in np.unique(counts).tolist():
        terms = order[starts[counts == count, None] + np.arange(count)]
        rows.append(Rows(elements[counts == count], factors[terms], [c[terms] for c in columns]))
    offsets = [repeated.places(*symbol) for symbol in symbols]
    return Contraction(
        shape, rows, repeated.places(output, shape), offsets, factors.dtype.kind == "c"
    )


class _Combinations:
    """A list of values of some indices."""

    def __init__(self, extents: dict[Hashable, int]) -> None:
        self._extents, self.count = extents, 1
        self.indices: dict[Hashable, Places] = {}

    def extend(self, labels: Sequence[Hashable], limit: int) -> Places:
        """Take each with all values of any new labels. Return which each has come from."""
        new = [label for label in dict.fromkeys(labels) if label not in self.indices]
        shape = self.count, *(self._extents[label] for label in new)
        if math.prod(shape) > limit:
            raise TooLarge(f"a contraction's constants may span {limit} terms, but these span more")
        old, *values = np.indices(shape).reshape(len(shape), -1)
        self.keep(old)
        self.indices.update(zip(new, values, strict=True))
        return np.asarray(old)

    def keep(self, chosen: Places) -> Places:
        self.indices = {label: values[chosen] for label, values in self.indices.items()}
        self.count = len(chosen)
        return chosen

    def places(self, labels: Labels, shape: tuple[int, ...]) -> Places:
        """Where each lies in an array with such axes. An index that it lacks counts as 0."""
        places = np.zeros(self.count, int)
        for label, extent in zip(labels, shape, strict=True):
            places = places * extent + self.indices.get(label, 0) * (extent > 1)
        return places


def _product(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """In double, and by parts: NumPy's complex product fuses on some processors."""
    a, b = (
        x.astype(np.promote_types(x.dtype, float)) if x.dtype.kind in "fc" else x for x in (a, b)
    )
    if a.dtype.kind != "c" or b.dtype.kind != "c":
        return a * b
    return (a.real * b.real - a.imag * b.imag) + 1j * (a.real * b.imag + a.imag * b.real)
