"""The sweep backwards. The adjoint of a shift is the opposite shift, so each site only gathers.

A cotangent of a value that varies over the sites is kept for each set of parities. One of a number
has those too, for the shares of the sites, until they are summed.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from latred.compiler import operations as op
from latred.compiler.derivatives import rules
from latred.compiler.derivatives.forward import LONGEST_WORD, Forward, MatrixProduct, matrix_product
from latred.compiler.derivatives.terms import Term, adjoint, transposed
from latred.compiler.derivatives.writer import Piece, Writer
from latred.compiler.passes.parities import BOTH, EVEN, ODD, reached
from latred.compiler.positions import Places, places_in
from latred.compiler.trace import steps
from latred.compiler.trace.steps import Einsum, Reduction, StepOp, sources_of
from latred.compiler.trace.subscripts import labels_of
from latred.compiler.trace.tape import expression
from latred.geometry.lattice import FIFTH_AXIS

NUMBER = 0  # in place of parities

Pieces = dict[bytes, Piece]

_PASSING = op.AS_ELEMENT, op.WIDENED, op.NUMBER, op.REAL_ONLY, op.REAL, op.COMPLEXIFIED
_INNER_PRODUCTS = op.DOT, op.VDOT, op.RE_DOT
_PRODUCTS = op.MULTIPLY, op.SQUARE, op.FMA, *_INNER_PRODUCTS
_SIGNED: dict[StepOp, tuple[complex, ...]] = {
    op.ADD: (1, 1),
    op.SUBTRACT: (1, -1),
    op.NEGATIVE: (-1,),
    op.IMAG: (1j,),
}
LINEAR = frozenset((*_PASSING, *_PRODUCTS, *_SIGNED, op.CONJUGATE, op.BY_PRECISION, op.IF_COMPLEX))


class Sweep:
    """`covered` tells which parities a reduction covers."""

    def __init__(
        self,
        writer: Writer,
        forward: Forward,
        covered: Callable[[int], int],
        leaves: Collection[int],
    ) -> None:
        self._writer, self._forward, self._covered = writer, forward, covered
        self._tape, self._leaves = writer.tape, leaves
        self._cotangents: dict[int, dict[int, Pieces]] = {}
        self._has_fifth, self._odd_axes = self._tape.kind.has_fifth, self._tape.kind.odd_axes

    def seed(self, step: int, parities: int, cotangent: Term) -> None:
        """That of a result, on the sites that it has."""
        self._add(self._forward.same[step], parities, np.arange(cotangent.places.size), [cotangent])

    def counted_once(self, step: int, term: Term) -> Term:
        """A value with no fifth dimension counts only on the first slice."""
        if not self._has_fifth or self._tape.sketched(step).has_fifth is not False:
            return term
        place = self._writer.symbol(self._writer.record(steps.Coordinate(FIFTH_AXIS)))
        return term.scaled(self._writer.term(np.where(place == 0, 1.0, 0.0).read()))  # type: ignore[attr-defined]

    def run(self) -> None:
        for number in reversed(self._forward.steps):
            if number in self._cotangents and self._forward.is_number(number):
                self.sum_over_sites(number)
            if number not in self._leaves:
                for parities, pieces in self._cotangents.pop(number, {}).items():
                    self._step_back(number, parities, pieces)

    def of_leaf(self, leaf: int) -> dict[int, int]:
        """The step of its cotangent on each set of parities."""
        found, shape = self._cotangents.get(leaf, {}), self._writer.shape(leaf)
        return {key: self._writer.whole(x.values(), shape) for key, x in sorted(found.items())}

    def sum_over_sites(self, number: int) -> None:
        writer, own = self._writer, self._cotangents.get(number, {})
        for parities in sorted(own.keys() - {NUMBER}):
            share = writer.whole(own.pop(parities).values(), writer.shape(number))
            terms = writer.record(steps.Placed(parities), self.on_all_slices(share))
            total = writer.record(steps.Complete(), writer.record(Reduction.SITE_TOTAL, terms))
            self._add(number, NUMBER, np.arange(writer.size(number)), [writer.term(total)])

    def on_all_slices(self, step: int) -> int:
        parts, shape = 1 + self._writer.is_complex(step), self._writer.shape(step)
        return self._writer.record(steps.Fitted(shape, parts, self._has_fifth), step)

    def joined(self, halves: dict[int, int]) -> int:
        """On all sites, what was on one parity or each."""
        writer, like = self._writer, next(iter(halves.values()))
        parts = 1 + any(map(writer.is_complex, halves.values()))
        kind = steps.Fitted(writer.shape(like), parts, self._has_fifth)
        zero = writer.record(steps.Constant(0.0))
        both = (writer.record(kind, halves.get(parity, zero)) for parity in (EVEN, ODD))
        return writer.record(steps.Joined(), *(writer.record(op.AS_ELEMENT, x) for x in both))

    # Handing terms to an operand

    def _add(self, step: int, parities: int, places: Places, terms: Sequence[Term]) -> None:
        """Element k of the terms belongs to `places[k]` of the step. Those may repeat."""
        writer, places = self._writer, places.ravel()
        if step not in self._forward.active or not places.size:
            return
        order = np.argsort(places, kind="stable")
        targets, starts, counts = np.unique(places[order], return_index=True, return_counts=True)
        if targets.size < places.size:
            whole = writer.total(terms, places.shape)
            for count in np.unique(counts).tolist():
                rows = order[starts[counts == count, None] + np.arange(count)]
                sums = writer.record(steps.Sum(rows, rows.shape[:1]), whole)
                self._add(step, parities, targets[counts == count], [writer.term(sums)])
            return
        terms = [term.at(order) for term in terms]
        if not writer.is_complex(step) and any(term.is_complex for term in terms):
            terms = [writer.term(writer.record(op.REAL, writer.total(terms, places.shape)))]
        pieces = self._cotangents.setdefault(step, {}).setdefault(parities, {})
        pieces.setdefault(targets.tobytes(), Piece(targets, [])).terms.extend(terms)

    def _add_whole(self, step: int, parities: int, cotangent: int, shape: steps.Shape) -> None:
        """One that has the shape which the step was broadcast to."""
        spread = np.broadcast_to(places_in(self._writer.shape(cotangent)), shape)
        term = self._writer.term(cotangent).at(spread)
        self._add(step, parities, self._spread(step, shape), [term])

    def _spread(self, step: int, shape: steps.Shape) -> Places:
        return np.broadcast_to(places_in(self._writer.shape(step)), shape).ravel()

    # The rules that keep terms as they are

    def _step_back(self, number: int, parities: int, pieces: Pieces) -> None:
        step, inputs = self._forward.steps[number]
        writer, shape = self._writer, self._writer.shape(number)
        if (sources := sources_of(step, list(map(writer.shape, inputs)))) is not None:
            for piece in pieces.values():
                self._rearranged(inputs, parities, sources[piece.targets], piece.terms)
        elif isinstance(step, steps.Shift):
            self._shifted(number, step, parities, pieces)
        elif isinstance(step, Einsum):
            self._contraction(number, step, parities, pieces)
        elif step in (Reduction.LARGEST, Reduction.TAGGED):
            raise TypeError(
                f"{self._tape.name}: a maximum over the lattice has no derivative here. Use a "
                f"sum of high powers.{expression()}"
            )
        elif self._is_linear(step, inputs):
            for piece in pieces.values():
                for k, on, places, terms in self._linear(number, parities, piece):
                    self._add(k, on, places, terms)
        else:
            self._by_rule(number, parities, writer.whole(pieces.values(), shape))

    def _is_linear(self, step: StepOp, inputs: tuple[int, ...]) -> bool:
        if step is op.DIVIDE:
            return inputs[1] not in self._forward.active and not self._forward.term(inputs[1]).word
        return step in LINEAR or not isinstance(step, op.Operation | steps.Across | steps.Matrices)

    def _rearranged(
        self, inputs: tuple[int, ...], parities: int, sources: Places, terms: list[Term]
    ) -> None:
        start = 0
        for k in inputs:
            (own,) = np.nonzero((start <= sources) & (sources < start + self._writer.size(k)))
            self._add(k, parities, sources[own] - start, [term.at(own) for term in terms])
            start += self._writer.size(k)

    def _shifted(self, number: int, shift: steps.Shift, parities: int, pieces: Pieces) -> None:
        writer, (source,) = self._writer, self._forward.steps[number].inputs
        there = reached(parities, shift, self._odd_axes)
        if there == BOTH != parities:
            whole = self.joined({parities: writer.whole(pieces.values(), writer.shape(number))})
            pieces = {b"": Piece(np.arange(writer.size(number)), [writer.term(whole)])}
        for targets, terms in pieces.values():
            moved = [x.shifted(shift.axis, -shift.steps, self._tape.kind.cut_axes) for x in terms]
            self._add(source, there, targets, moved)

    def _linear(
        self, number: int, parities: int, piece: Piece
    ) -> Iterator[tuple[int, int, Places, Sequence[Term]]]:
        """Each operand, with the parities, the places and the terms that it gets."""
        (step, inputs), (targets, terms) = self._forward.steps[number], piece
        writer, shape = self._writer, self._writer.shape(number)
        match step:
            case steps.Sum(rows):
                again = np.arange(targets.size).repeat(rows.shape[1])
                yield inputs[0], parities, rows[targets], [writer.as_one(terms).at(again)]
            case Reduction.SITE_TOTAL if shape:
                term = self.counted_once(inputs[0], writer.as_one(terms))
                yield inputs[0], self._covered(number), targets, [term]
            case Reduction():
                size, term = writer.size(inputs[0]), writer.as_one(terms)
                if step is not Reduction.SITE_SUM:
                    parities, term = self._covered(number), self.counted_once(inputs[0], term)
                yield inputs[0], parities, np.arange(size), [term.at(np.zeros(size, int))]
            case steps.Joined():
                for k, parity in zip(inputs, (EVEN, ODD), strict=True):
                    yield from [(k, parity, targets, terms)] * bool(parity & parities)
            case op.CONJUGATE:
                yield inputs[0], parities, targets, [term.conjugated() for term in terms]
            case op.BY_PRECISION:
                yield inputs[self._forward.chosen(inputs)], parities, targets, terms
            case op.IF_COMPLEX:
                yield inputs[not writer.is_complex(inputs[0])], parities, targets, terms
            case _ if step in _PRODUCTS or step is op.DIVIDE:
                term = writer.as_one(terms)
                for k, contribution in self._factors(step, inputs, shape, targets, term):
                    yield k, parities, self._spread(k, shape)[targets], [contribution]
            case _:
                signs = _SIGNED.get(step, (1,))
                if sum(k in self._forward.active for k in inputs) > 1:  # which all need it
                    terms = [writer.as_one(terms, longest=1)]
                for k, sign in zip(inputs, signs, strict=True):
                    places = self._spread(k, shape)[targets]
                    yield k, parities, places, [term.times(sign) for term in terms]

    def _factors(
        self, step: StepOp, inputs: tuple[int, ...], shape: steps.Shape, targets: Places, c: Term
    ) -> Iterator[tuple[int, Term]]:
        forward, writer = self._forward, self._writer
        if step is op.DIVIDE:
            divisor = forward.term(inputs[1]).conjugated()
            if divisor.weights or not divisor.number:
                inverse = 1 / writer.symbol(writer.total([divisor.at(np.zeros(1, int))], ()))
                yield inputs[0], c.scaled(writer.term(inverse.read()))
            else:
                yield inputs[0], c.times(1 / divisor.number)
            return
        a, b, *added = inputs * (1 + (step is op.SQUARE))
        yield from ((k, c) for k in added)
        for side, (k, other) in enumerate(((a, b), (b, a))):
            if k in forward.active:
                factor = forward.term(other).at(self._spread(other, shape)[targets])
                factor = factor if step in _INNER_PRODUCTS else factor.conjugated()
                is_conjugated = step in _INNER_PRODUCTS and not side
                yield k, self._times(c.conjugated() if is_conjugated else c, factor)

    def _times(self, a: Term, b: Term) -> Term:
        """Element by element."""
        if not (a.word and b.word):
            return a.scaled(b) if a.word else b._replace(weights=(), number=1).scaled(a).scaled(b)
        writer, plain = self._writer, {"weights": (), "number": 1}
        words = (writer.total([x._replace(**plain)], x.places.shape) for x in (a, b))  # type: ignore[arg-type]
        return writer.term(writer.record(op.MULTIPLY, *words)).scaled(a).scaled(b)

    # Contractions

    def _contraction(self, number: int, step: Einsum, parities: int, pieces: Pieces) -> None:
        writer, inputs = self._writer, self._forward.steps[number].inputs
        (first, *others), shape = pieces.values(), writer.shape(number)
        product = matrix_product(step)
        if product and not others and _is_identity(first, product.order):
            c = writer.as_one(first.terms)._replace(places=np.arange(product.order**2))
            return self._matrix_product(product, inputs, parities, c)
        if others or first.targets.size < math.prod(shape):
            c = writer.term(writer.whole(pieces.values(), shape))
        else:
            c = writer.as_one(first.terms, LONGEST_WORD)
        if product:
            c = writer.as_matrix(c, product.order)
            return self._matrix_product(product, inputs, parities, c)
        symbols = [k for k, x in enumerate(step.operands) if isinstance(x, tuple)]
        for position, k in zip(symbols, inputs, strict=True):
            if k in self._forward.active:
                operands = dict(zip(symbols, inputs, strict=True))
                self._add(k, parities, *self._of_operand(step, operands, position, c, shape))
        return None

    def _matrix_product(
        self, product: MatrixProduct, inputs: tuple[int, ...], parities: int, c: Term
    ) -> None:
        left, right = self._forward.operands(product, inputs)
        words = c.word + adjoint(right.word), adjoint(left.word) + c.word
        for k, word, other in zip(
            (product.left, 1 - product.left), words, (right, left), strict=True
        ):
            term = c._replace(word=transposed(word) if product.are_transposed[k] else word)
            self._add(inputs[k], parities, c.places, [term.scaled(other.conjugated())])

    def _of_operand(
        self, step: Einsum, inputs: dict[int, int], position: int, c: Term, shape: steps.Shape
    ) -> tuple[Places, list[Term]]:
        """The other operands are contracted with c. Labels that they lack merely repeat that."""
        writer, forward = self._writer, self._forward
        shapes = [x if isinstance(x, tuple) else x.shape for x in step.operands]
        labelled, output = labels_of(step.subscripts, shapes)
        own = {x: n for x, n in zip(labelled[position], shapes[position], strict=True) if n > 1}
        index = dict(zip(own, np.indices(tuple(own.values())), strict=True))

        def places(labels: Sequence[Hashable], extents: steps.Shape) -> Places:
            chosen = (index[x] if n > 1 else 0 for x, n in zip(labels, extents, strict=True))
            return np.broadcast_to(places_in(extents)[tuple(chosen)], tuple(own.values()))

        targets = places(labelled[position], shapes[position])
        others = [k for k in range(len(shapes)) if k != position]
        given = [(output, shape), *((labelled[k], shapes[k]) for k in others)]
        spanned = {x for pair in given for x, n in zip(*pair, strict=True) if n > 1}
        if len(others) == 1 and others[0] in inputs and spanned <= own.keys():  # no sum is left
            factor = forward.term(inputs[others[0]]).at(places(*given[1])).conjugated()
            return targets, [self._times(c.at(places(*given[0])), factor)]

        kept = {x: n for x, n in own.items() if x in spanned}
        labels = dict.fromkeys(x for own_labels in labelled for x in own_labels)
        letters = dict(zip(labels, string.ascii_letters, strict=False))
        *texts, result = (
            "".join(map(letters.__getitem__, x)) for x in (*(x for x, _ in given), kept)
        )
        operands: list[Any] = [
            shapes[k] if k in inputs else np.conj(step.operands[k]) for k in others
        ]
        terms = [
            Term(c.places, c.word),
            *(forward.term(inputs[k]).conjugated() for k in others if k in inputs),
        ]
        extents = [shape, *(shapes[k] for k in others if k in inputs)]
        values = (writer.total([x], n) for x, n in zip(terms, extents, strict=True))
        contraction = Einsum(f"{','.join(texts)}->{result}", (shape, *operands), step.fuses)
        term = writer.term(writer.record(contraction, *values)).scaled(c)
        return targets, [term.at(places(tuple(kept), tuple(kept.values())))]

    # The others

    def _by_rule(self, number: int, parities: int, cotangent: int) -> None:
        (step, inputs), writer = self._forward.steps[number], self._writer
        own: Sequence[rules.Rule | None]
        if isinstance(step, op.Operation):
            own, shape = rules.RULES[step], writer.shape(number)
        elif isinstance(step, steps.Across):
            own, shape = [rules.ACROSS[step.operation]], writer.shape(inputs[0])
        else:
            own, shape = [rules.MATRICES[step.function]], writer.shape(inputs[0])  # type: ignore[union-attr]
        values = cotangent, *map(self._forward.usable, (number, *inputs))
        for k, rule in zip(inputs, own, strict=True):
            if rule and k in self._forward.active:
                self._add_whole(k, parities, rule(*map(writer.symbol, values)).read(), shape)


def _is_identity(piece: Piece, order: int) -> bool:
    """Whether it is a multiple of that, as the cotangent under a trace is."""
    is_diagonal = np.array_equal(piece.targets, np.arange(order) * (order + 1))
    return is_diagonal and not any(term.word for term in piece.terms)
