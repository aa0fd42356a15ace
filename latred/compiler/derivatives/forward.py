"""What the sweep needs to know of the steps that it differentiates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import FLOATS
from latred.compiler.derivatives.rules import CONSTANT
from latred.compiler.derivatives.terms import Term, transposed, uniformly
from latred.compiler.derivatives.writer import Writer
from latred.compiler.operations import Lookup
from latred.compiler.trace import steps
from latred.compiler.trace.digests import described
from latred.compiler.trace.steps import Complete, Einsum, Reduction, Step, StepOp, sources_of
from latred.compiler.trace.subscripts import labels_of

LONGEST_WORD = 8


class MatrixProduct(NamedTuple):
    """An einsum that is one of two square matrices: which is on the left, and which are turned."""

    order: int
    left: int
    are_transposed: tuple[bool, bool]


def matrix_product(step: StepOp) -> MatrixProduct | None:
    if not isinstance(step, Einsum) or not all(isinstance(x, tuple) for x in step.operands):
        return None
    shapes = [tuple(x) for x in step.operands]
    if len(shapes) != 2 or shapes[0] != shapes[1] or shapes[0][::-1] != shapes[0]:
        return None
    labelled, output = labels_of(step.subscripts, shapes)
    if len(shapes[0]) != 2 or shapes[0][0] < 2 or len(output) != 2:
        return None
    left = int(output[0] not in labelled[0])
    inner = set(labelled[left]) - {output[0]}
    if len(inner) != 1 or inner & set(output) or set(labelled[1 - left]) != inner | {output[1]}:
        return None
    turned = labelled[left][0] != output[0], labelled[1 - left][1] != output[1]
    return MatrixProduct(shapes[0][0], left, (turned[left], turned[1 - left]))


class Forward:
    """The steps from `start` on. Of equal ones only the first counts, and is the others' `same`."""

    def __init__(self, writer: Writer, start: int, leaves: Collection[int]) -> None:
        tape, self._writer = writer.tape, writer
        self.steps: dict[int, Step] = {}
        self.same, known = list(range(len(tape.steps))), dict[Hashable, int]()
        self.active = set(leaves)  # which depend on a leaf
        self.results = set[int]()  # which are made of reductions that are not yet coefficients
        for number, (step, given) in enumerate(tape.steps[start:], start):
            inputs = tuple(self.same[k] for k in given)
            key = number if isinstance(step, steps.Same) else (described(step), inputs)
            self.same[number] = known.setdefault(key, number)
            if self.same[number] == number:
                self.steps[number] = Step(step, inputs)
                self._classify(number, step, inputs)
        self._terms: dict[int, Term] = {}
        self._find_terms()

    def _classify(self, number: int, step: StepOp, inputs: tuple[int, ...]) -> None:
        is_sum = isinstance(step, Reduction) and step is not Reduction.SITE_SUM
        if is_sum or not (isinstance(step, Complete) or self.results.isdisjoint(inputs)):
            self.results.add(number)
        is_smooth = not isinstance(step, Lookup) and step not in CONSTANT
        is_float = self._writer.tape.sketched(number).array.type in FLOATS
        if is_smooth and is_float and not self.active.isdisjoint(inputs):
            self.active.add(number)

    def is_number(self, step: int) -> bool:
        return step in self.results or not self._writer.tape.varies[step]

    def usable(self, number: int) -> int:
        """A step with the same value, which later ones may use."""
        if number not in self.results:
            return number
        step, inputs = self.steps[number]
        if isinstance(step, Reduction):
            return self._writer.record(Complete(), number)
        if step is op.BY_PRECISION:
            return self.usable(inputs[self.chosen(inputs)])
        return self._writer.record(step, *map(self.usable, inputs))

    def chosen(self, inputs: tuple[int, ...]) -> int:
        """Which of them `by_precision` takes."""
        return 1 + (self._writer.tape.sketched(inputs[0]).array.type == "float")

    def term(self, step: int) -> Term:
        return self._terms.get(step) or self._writer.term(self.usable(step))

    def _find_terms(self) -> None:
        """A product is opened only if its matrices are needed anyway, and so cost nothing more."""
        for number in self.steps:
            self._note_view(number)
        uses = Counter(
            factor.step
            for number, (_, inputs) in self.steps.items()
            if number not in self._terms
            for k in inputs
            if k not in self.results
            for factor in self.term(k).word
        )
        uses.update(2 * [k for k, x in self.steps.items() if isinstance(x.op, steps.Same)])
        for number, (step, inputs) in self.steps.items():
            self._note_view(number)
            if product := matrix_product(step):
                own = [self.term(k).word for k in inputs]
                if all(len(word) > 1 or (word and uses[word[0].step] > 1) for word in own):
                    self._note_product(number, product, inputs)

    def _note_view(self, number: int) -> None:
        (step, inputs), writer = self.steps[number], self._writer
        if number in self.results or not writer.size(number):
            return
        if isinstance(step, steps.Constant) and not isinstance(step.value, bool):
            self._terms[number] = uniformly(1, step.value)
        elif step is op.CONJUGATE:
            self._terms[number] = self.term(inputs[0]).conjugated()
        elif step in (op.AS_ELEMENT, op.NUMBER, op.REAL_ONLY) and inputs[0] in self.active:
            self._terms[number] = self.term(inputs[0])
        elif isinstance(step, steps.Shift):
            cut_axes = writer.tape.kind.cut_axes
            self._terms[number] = self.term(inputs[0]).shifted(step.axis, step.steps, cut_axes)
        elif isinstance(step, steps.Gather) and len(inputs) == 1 and step.places.size > 1:
            places = sources_of(step, [writer.shape(inputs[0])])
            self._terms[number] = self.term(inputs[0]).at(np.asarray(places))

    def _note_product(self, number: int, product: MatrixProduct, inputs: tuple[int, ...]) -> None:
        left, right = self.operands(product, inputs)
        if len(left.word + right.word) <= LONGEST_WORD:
            self._terms[number] = left._replace(word=left.word + right.word).scaled(right)

    def operands(self, product: MatrixProduct, inputs: tuple[int, ...]) -> list[Term]:
        """The left matrix and the right one."""
        terms = (self._writer.as_matrix(self.term(k), product.order) for k in inputs)
        pairs = zip(terms, product.are_transposed, strict=True)
        found = [x._replace(word=transposed(x.word)) if is_turned else x for x, is_turned in pairs]
        return found[::-1] if product.left else found
