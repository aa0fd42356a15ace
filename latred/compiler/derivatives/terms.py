"""The terms of a cotangent, which are products that have yet to be written out.

Shifts, conjugates and transposes go down to the factors. So the terms that differ only in where
they load have one form, whichever link of a loop they came from.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from latred.compiler.positions import HERE, Places, moved_by
from latred.geometry.halo import Offset


class Factor(NamedTuple):
    """The value of a step at another site. One that `stays` is the same at all sites."""

    step: int
    stays: bool
    is_complex: bool
    offset: Offset = HERE
    is_conjugated: bool = False
    is_transposed: bool = False

    def conjugated(self) -> Factor:
        return self._replace(is_conjugated=self.is_complex and not self.is_conjugated)

    def transposed(self) -> Factor:
        return self._replace(is_transposed=not self.is_transposed)


class Term(NamedTuple):
    """A number, times some `weights` that have one element, times the elements of a `word`.

    A word is one array, or a product of square matrices. With none, each element is 1.
    """

    places: Places  # of its elements in the word, in a row
    word: tuple[Factor, ...] = ()
    weights: tuple[Factor, ...] = ()
    number: complex = 1

    @property
    def is_complex(self) -> bool:
        return bool(self.number.imag) or any(x.is_complex for x in self.word + self.weights)

    def at(self, places: Places) -> Term:
        return self._replace(places=self.places[places.ravel()])

    def scaled(self, by: Term) -> Term:
        """By one that has no word."""
        return self._replace(weights=self.weights + by.weights, number=self.number * by.number)

    def times(self, number: complex) -> Term:
        return self._replace(number=self.number * number)

    def conjugated(self) -> Term:
        word, weights = (tuple(x.conjugated() for x in own) for own in (self.word, self.weights))
        return Term(self.places, word, weights, self.number.conjugate())

    def shifted(self, axis: int, steps: int, cut_axes: Collection[int]) -> Term:
        """A coefficient changes along the `cut_axes`, from one slice or box to the next."""

        def moved(x: Factor) -> Factor:
            is_same = x.stays and axis not in cut_axes
            return x if is_same else x._replace(offset=moved_by(x.offset, axis, steps))

        word, weights = (tuple(map(moved, own)) for own in (self.word, self.weights))
        return self._replace(word=word, weights=weights)


def uniformly(size: int, number: complex = 1) -> Term:
    return Term(np.zeros(size, int), number=number)


def transposed(word: tuple[Factor, ...]) -> tuple[Factor, ...]:
    return tuple(factor.transposed() for factor in reversed(word))


def adjoint(word: tuple[Factor, ...]) -> tuple[Factor, ...]:
    return tuple(factor.conjugated() for factor in transposed(word))
