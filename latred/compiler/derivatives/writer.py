"""Writing terms out as steps. Their order is part of the bits; see docs/derivatives.md."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from latred.compiler import operations as op
from latred.compiler.derivatives.terms import Factor, Term, transposed, uniformly
from latred.compiler.positions import Places, places_in
from latred.compiler.site_trace import SiteTrace
from latred.compiler.trace import steps
from latred.compiler.trace.digests import described
from latred.compiler.trace.steps import Gather, Reduction, Shape, StepOp
from latred.compiler.trace.symbols import Symbol


class Piece(NamedTuple):
    """Terms for some elements of a value, which are these in ascending order."""

    targets: Places
    terms: list[Term]


class Writer:
    def __init__(self, tape: SiteTrace) -> None:
        self.tape, self._known = tape, dict[Hashable, int]()
        self._forms, self._form_numbers = list[int](), dict[Hashable, int]()

    def record(self, step: StepOp, *inputs: int) -> int:
        if (key := (described(step), inputs)) not in self._known:
            self._known[key] = self.tape.record(step, *map(self.symbol, inputs))
        return self._known[key]

    def symbol(self, step: int) -> Symbol:
        """It is called uniform, since none that is left unused deserves a warning."""
        return Symbol(self.tape, step, uniform=True)

    def shape(self, step: int) -> Shape:
        return self.tape.sketched(step).shape

    def size(self, step: int) -> int:
        return math.prod(self.shape(step))

    def is_complex(self, step: int) -> bool:
        own, inputs = self.tape.steps[step]
        return (
            self.tape.sketched(inputs[0] if own is Reduction.SITE_TOTAL else step).array.parts == 2
        )

    def gathered(self, step: int, places: Places) -> int:
        is_same = places.shape == self.shape(step) and (places == places_in(places.shape)).all()
        return step if is_same else self.record(Gather(places), step)

    # From steps to terms

    def factor(self, step: int) -> Factor:
        return Factor(step, not self.tape.varies[step], self.is_complex(step))

    def term(self, step: int) -> Term:
        if (size := self.size(step)) == 1:
            scalar = self.gathered(step, np.zeros((), int))
            return uniformly(1)._replace(weights=(self.factor(scalar),))
        return Term(np.arange(size), (self.factor(step),))

    def as_one(self, terms: Sequence[Term], longest: int = 8) -> Term:
        """Their sum as one term, with at most so many factors of either kind."""
        first = terms[0]
        if len(terms) == 1 and len(first.word) <= longest >= len(first.weights):
            return first
        size = first.places.size
        if any(term.word for term in terms):
            return self.term(self.total(terms, (size,)))
        alone = self.total([term.at(np.zeros(1, int)) for term in terms], ())
        return uniformly(size).scaled(self.term(alone))

    def as_matrix(self, term: Term, order: int) -> Term:
        """The same, with a word of square matrices whose product is in order."""
        term = self._upright(term)
        square, word = places_in((order, order)), term.word
        places = term.places.reshape(order, order)
        if len(word) == 1:
            (factor,) = word
            places = square.T.ravel()[places] if factor.is_transposed else places
            is_turned = bool(places[0, 1] > places[1, 0])
            step = self.gathered(factor.step, places.T.copy() if is_turned else places)
            word = (factor._replace(step=step, is_transposed=is_turned),)
        elif not (word and self.shape(word[0].step) == square.shape and (places == square).all()):
            return self.term(self.total([term], square.shape))
        return term._replace(places=square.ravel(), word=word)

    # From terms to steps

    def total(self, terms: Iterable[Term], shape: Shape) -> int:
        """Those with one scale are added first: by the axes that they reach along, then by form."""
        like: dict[Hashable, Term] = {}
        for term in map(self._upright, terms):
            key = term.word, term.weights, term.places.tobytes()
            like[key] = (
                term._replace(number=like[key].number + term.number) if key in like else term
            )
        scales: dict[tuple[complex, tuple[Factor, ...]], dict[tuple[int, ...], list[Term]]] = {}
        for term in like.values():
            common = tuple(x for x in term.weights if x.stays and not any(x.offset))
            own = Term(term.places, term.word, tuple(x for x in term.weights if x not in common))
            offsets = [x.offset for x in own.word + own.weights]
            axes = tuple(axis for axis in range(5) if any(offset[axis] for offset in offsets))
            scales.setdefault((term.number, common), {}).setdefault(axes, []).append(own)
        groups = (self._group(*scale, rows, shape) for scale, rows in scales.items())
        return self._broadcast(self._sum(groups), shape)

    def _upright(self, term: Term) -> Term:
        """A product whose elements are taken by columns becomes that of the transposes."""
        if len(term.word) > 1:
            square = places_in(self.shape(term.word[0].step))
            if np.array_equal(term.places, square.T.ravel()):
                return term._replace(places=square.ravel(), word=transposed(term.word))
        return term

    def _group(
        self,
        number: complex,
        common: tuple[Factor, ...],
        rows: dict[tuple[int, ...], list[Term]],
        shape: Shape,
    ) -> int:
        scale = [self._value(x) for x in common]
        plain = (
            self._sum(self._product(term, shape) for term in sorted(rows[axes], key=self._form))
            for axes in sorted(rows, key=lambda axes: (-len(axes), axes))
        )
        first, *others = (term for row in rows.values() for term in row)
        factors = [self._sum(plain)] if others or first.word or first.weights else []
        if abs(number) != 1 or number.imag or not (scale or factors):
            scale.insert(
                0, self.record(steps.Constant(number if number.imag else float(number.real)))
            )
        elif number == -1:
            (scale or factors)[0] = self.record(op.NEGATIVE, (scale or factors)[0])
        return reduce(partial(self.record, op.MULTIPLY), [*scale, *factors])

    def _sum(self, steps: Iterable[int]) -> int:
        return reduce(partial(self.record, op.ADD), steps)

    def _broadcast(self, step: int, shape: Shape) -> int:
        return step if self.shape(step) == shape else self.gathered(step, np.zeros(shape, int))

    def _form(self, term: Term) -> list[tuple[int, bool, bool]]:
        for step, inputs in self.tape.steps[len(self._forms) :]:
            self._forms.append(self._form_of_step(step, [self._forms[k] for k in inputs]))
        factors = term.word + term.weights
        return [(self._forms[x.step], x.is_conjugated, x.is_transposed) for x in factors]

    def _form_of_step(self, step: StepOp, inputs: list[int]) -> int:
        """A number that is equal for steps which differ only in where they load."""
        if isinstance(step, steps.Shift):
            return inputs[0]
        if isinstance(step, Gather) and step.places.size:
            step = Gather(step.places - step.places.min())
        return self._form_numbers.setdefault((described(step), *inputs), len(self._form_numbers))

    def _product(self, term: Term, shape: Shape) -> int:
        factors = list(map(self._value, term.weights))
        if term.word:
            word = reduce(self._matrix_product, map(self._value, term.word))
            factors.append(self.gathered(word, term.places.reshape(shape)))
        return reduce(
            partial(self.record, op.MULTIPLY), factors or [self.record(steps.Constant(1.0))]
        )

    def _matrix_product(self, a: int, b: int) -> int:
        product = steps.Einsum("...ij,...jk->...ik", (self.shape(a),) * 2, self.tape.uses_fma)
        return self.record(product, a, b)

    def _value(self, factor: Factor) -> int:
        step = factor.step
        for axis, count in enumerate(factor.offset):
            step = self.record(steps.Shift(axis, count), step) if count else step
        if factor.is_transposed:
            step = self.gathered(step, places_in(self.shape(step)).T.copy())
        return self.record(op.CONJUGATE, step) if factor.is_conjugated else step

    def whole(self, pieces: Iterable[Piece], shape: Shape) -> int:
        """Pieces that do not overlap are put side by side, with zeros where there is none."""
        size, layers = math.prod(shape), list[tuple[Places, list[Piece]]]()
        for piece in sorted(pieces, key=lambda x: (x.targets.size, int(x.targets[0]))):
            layer = next((x for x in layers if (x[0][piece.targets] < 0).all()), None)
            if layer is None:
                layers.append(layer := (np.full(size, -1), []))
            layer[0][piece.targets] = layer[0].max() + 1 + np.arange(piece.targets.size)
            layer[1].append(piece)
        return self._sum(self._layer(places.reshape(shape), own) for places, own in layers)

    def _layer(self, places: Places, pieces: list[Piece]) -> int:
        if pieces[0].targets.size == places.size:
            return self.total(pieces[0].terms, places.shape)
        parts = [self.total(piece.terms, piece.targets.shape) for piece in pieces]
        parts += [self.record(steps.Constant(0.0))] * bool((places < 0).any())
        if any(map(self.is_complex, parts)):  # all must be of one kind, for memory to hold them
            parts = [x if self.is_complex(x) else self.record(op.COMPLEXIFIED, x) for x in parts]
        if any(self.tape.varies[part] for part in parts):
            parts = [self.record(op.AS_ELEMENT, part) for part in parts]
        return self.record(Gather(np.where(places < 0, places.max() + 1, places)), *parts)
