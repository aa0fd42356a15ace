"""Reducers that several test files use."""

import numpy as np

import latred


class Fragments(latred.Reducer):
    """A reducer from three templates."""

    def __init__(self, output, initialize, transform, combine):
        self.output, self.templates = output, (initialize, transform, combine)

    def initialize_body(self, dst):
        return self.templates[0].format(dst=dst)

    def transform_body(self, dst, src, offset):
        return self.templates[1].format(dst=dst, src=src, offset=offset)

    def combine_body(self, accumulated, value):
        return self.templates[2].format(a=accumulated, v=value)


ARGMAX = Fragments(
    np.dtype([("offset", np.int64), ("value", np.float64)]),
    "{dst}->offset = -1; {dst}->value = -INFINITY;",
    "{dst}->offset = {offset}; {dst}->value = *{src};",
    "if ({v}->value > {a}->value || ({v}->value == {a}->value && {v}->offset < {a}->offset))"
    " *{a} = *{v};",
)
