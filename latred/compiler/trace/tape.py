"""The tape: what a function did to its symbols, step by step."""

from __future__ import annotations

import inspect
import linecache
import numbers
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from latred.compiler.limits import MAX_ELEMENTS, MAX_STEPS
from latred.compiler.trace.parameters import Parameter
from latred.compiler.trace.sorts import Sort, sort_of
from latred.compiler.trace.steps import (
    Complete,
    Constant,
    Constants,
    Step,
    StepOp,
    Store,
    is_end,
    is_free,
)
from latred.storage.foreign import refuse_hidden
from latred.storage.storage import Storage


class NeedsSites(BaseException):
    """Ends the tracing of a body that looks into sites, which is then traced with their shapes."""


class NeedsExtents(BaseException):
    """Ends that of a body that asks for an extent, which is then traced for each lattice."""


class NeedsField(BaseException):
    """Ends that of a body that meets a field from outside, which then becomes an argument."""

    def __init__(self, field: Storage) -> None:
        self.field = field


class Traceable:
    """A value on a tape."""

    tape: Trace
    uniform = True  # whether it is the same at all sites

    def read(self) -> int:
        """The step that holds its present value."""
        raise NotImplementedError


@dataclass(eq=False)
class Trace:
    """This one knows nothing of precisions, site shapes, or which arguments are the same field.

    Only a user's fusion `is_users`: it may look into sites, and is warned of forgotten stores.
    """

    name: str
    parameters: tuple[Parameter, ...]
    is_users: bool = False
    steps: list[Step] = field(default_factory=list)
    results: tuple[int, ...] = ()
    are_fields: tuple[bool, ...] = ()  # for each result, whether it is a value and not a reduction
    returns_tuple: bool = False
    phased_sites: int = 0  # of a slice, if there are momenta
    uses_fma: bool = False  # in the contractions of the function that is running
    length: float = 0.0
    has_masks_as_numbers: bool = False  # as a store leaves them
    uses_sums: bool = False
    is_derived: bool = False  # whether it has the steps of a derivative
    models: dict[int, int] = field(default_factory=dict)  # the field whose gradient a step is
    is_fleeting: bool = False  # whether the body has looked at values that a later call may change
    _sorts: list[Sort] = field(default_factory=list)  # of the steps, as far as any was asked for
    _lines: dict[int, tuple[str, int]] = field(default_factory=dict)

    def record(self, op: StepOp, *inputs: object) -> int:
        """Append a step, and return its number."""
        step = Step(op, tuple(self.step_of(value) for value in inputs))
        self.length += 0.125 if is_free(op) else 1
        if self.length > MAX_STEPS:
            raise ValueError(f"{self.name}: a fusion may have {MAX_STEPS} steps. Split it.")
        is_varying = any(isinstance(value, Traceable) and not value.uniform for value in inputs)
        if self.is_users and is_varying and not is_free(op) and (frame := _users_frame()):
            self._lines[len(self.steps)] = frame.f_code.co_filename, frame.f_lineno
        self.steps.append(step)
        return len(self.steps) - 1

    def sort(self, number: int) -> Sort:
        """That of a step."""
        for op, inputs in self.steps[len(self._sorts) : number + 1]:
            self._sorts.append(sort_of(op, [self._sorts[step] for step in inputs]))
        return self._sorts[number]

    def set_sort(self, number: int, sort: Sort) -> None:
        """That of a new step, where it does not follow from the operation."""
        self.sort(number)
        self._sorts[number] = sort

    def step_of(self, value: object) -> int:
        if isinstance(value, Traceable) and value.tape is self:
            return value.read()
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            refuse_hidden(value, f"{self.name}: a constant")
            value = value.item()
        if isinstance(value, numbers.Complex):
            return self.record(Constant(value))
        return self.record(Constants(self.constants(value)))

    def constants(self, value: object) -> Any:
        """A constant array that takes part in a site's algebra."""
        if isinstance(value, np.ndarray | list | tuple):
            self.need_sites()
        self.refuse_outsider(value)

    def check_size(self, size: int) -> None:
        if size > MAX_ELEMENTS:
            raise ValueError(
                f"{self.name}: a value may have {MAX_ELEMENTS} elements, but this has {size}."
                + expression()
            )

    def refuse_outsider(self, value: object, hint: str = "") -> NoReturn:
        raise TypeError(
            f"{self.name}: a {type(value).__name__} from outside cannot be used in a fusion. "
            f"Pass it as an argument.{hint}{expression()}"
        )

    def need_sites(self) -> None:
        if self.is_users:
            raise NeedsSites

    def position_of(self, field: Storage) -> int:
        """That of a field from outside, among the parameters."""
        self.need_sites()
        raise TypeError(f"{self.name}: a field from outside cannot be used here.{expression()}")

    def is_made_of_sums(self, number: int) -> bool:
        """Whether a step has some sums, and nothing that varies over the sites."""
        return False

    def precision_of(self, value: Traceable) -> str:
        """That of a field, or of the field that an array was made like."""
        raise NeedsSites

    def subset_of(self, position: int) -> str:
        raise NeedsSites

    def shape_of(self, value: Traceable) -> tuple[int, ...]:
        self.need_sites()
        raise TypeError(
            f"{self.name}: this works on single elements, which have no axes. To work on the "
            "array at each site, use latred.fused."
        )

    def is_number(self, value: Traceable) -> bool:
        """Whether it stands for one of NumPy's scalars, which nothing changes in place."""
        return False

    def axis(self, function: str, axis: object) -> int:
        """The number of one that a function of latred's is given."""
        raise NeedsSites

    def extent(self, axis: object) -> int:
        raise NeedsSites

    def site_number(self) -> int:
        """The step that has it, on the whole lattice, with x fastest and s slowest."""
        raise NeedsSites

    def is_complex(self, value: Traceable) -> bool | None:
        """None if that is not known while tracing."""
        return None

    def assigned(self, target: Traceable, value: object) -> object:
        """What `target[...] = value` makes of the target."""
        return value

    @property
    def written(self) -> tuple[bool, ...]:
        """For each field parameter, whether it is stored to."""
        stored = {step.op.position for step in self.steps if isinstance(step.op, Store)}
        return tuple(
            k in stored for k, (_, role, *_) in enumerate(self.parameters) if role == "field"
        )

    def forget_line(self, number: int) -> None:
        """Give no warning if this step's value is lost."""
        self._lines.pop(number, None)

    def warn_of_lost_values(self) -> None:
        used = {number for step in self.steps for number in step.inputs}
        summed: set[int] = set()  # the ends and what follows, as a result may be ignored
        for number, step in enumerate(self.steps):
            if is_end(step.op) or summed.intersection(step.inputs):
                summed.update([] if isinstance(step.op, Complete) else [number])
        kept = used | summed | set(self.results)
        if lost := [line for number, line in self._lines.items() if number not in kept]:
            message = (
                f"{self.name}: this value is neither stored nor summed, so it has no effect. "
                "Store with y += value or y[...] = value; y = value only moves the name."
            )
            warnings.warn_explicit(message, UserWarning, *lost[0])


current: ContextVar[Trace | None] = ContextVar("current", default=None)


@contextmanager
def untraced() -> Iterator[None]:
    """Calls on fields run at once, even if a body is being traced."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


def _users_frame() -> Any:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "latred").split(".")[0] in ("latred", "numpy"):
        frame = frame.f_back
    return frame


def expression() -> str:
    """A sentence that quotes the expression being traced, if its source can be found."""
    if not (frame := _users_frame()):
        return ""
    first, last, start, end = list(frame.f_code.co_positions())[frame.f_lasti // 2]
    line = linecache.getline(frame.f_code.co_filename, first or 0).encode()
    text = line[start : end if first == last else None].decode().strip()
    return f" The expression is `{text}`." if text else ""
