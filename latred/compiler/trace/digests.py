"""Short names for what a tape does, which are the same in every process."""

from __future__ import annotations

import hashlib
import numbers
import struct
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from latred.compiler.operations import Operation
from latred.compiler.tables import Table
from latred.compiler.trace.steps import Constant, Converted, Read, StepOp, Store
from latred.compiler.trace.tape import Trace


def program_digest(tape: Trace, with_numbers: bool = True) -> bytes:
    """The same for tapes that give the same program on the same arguments."""
    steps = [
        (described(op) if with_numbers or not isinstance(op, Constant) else None, inputs)
        for op, inputs in tape.steps
    ]
    return _hashed(steps, tape.results, tape.are_fields, tape.returns_tuple, tape.models)


def meaning_digest(tape: Trace) -> bytes:
    """Of all that the body stores and returns, by which ranks find that they run one formula.

    A program would not do, since it also follows from what may differ between ranks: the layouts,
    the device, and which arguments are the same field.
    """
    steps, stores = list[bytes](), b""
    for op, inputs in tape.steps:
        operands = [steps[step] for step in inputs] + [stores] * isinstance(op, Read | Store)
        is_delivery = isinstance(op, Converted)  # to the type of an `out`, which a rank may lack
        steps.append(operands[0] if is_delivery else _hashed(_described(op, _by_value), operands))
        if isinstance(op, Store):
            stores = steps[-1]
    return _hashed(stores, [steps[step] for step in tape.results])


def described(op: StepOp) -> object:
    """Equal for steps that do the same to equal inputs."""
    return _described(op, _exact)


def _described(op: StepOp, of_numbers: Callable[[Any], object]) -> object:
    """Something whose repr is complete."""

    def plain(member: Any) -> object:
        if isinstance(member, tuple):
            return tuple(map(plain, member))
        member = member.values if isinstance(member, Table) else member
        return of_numbers(member) if isinstance(member, numbers.Complex | np.ndarray) else member

    if isinstance(op, Operation | Enum):
        return op.name
    return type(op).__name__, *map(plain, vars(op).values())


def _exact(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, numbers.Integral):
        return type(value).__name__, int(value)
    return type(value).__name__, struct.pack("dd", value.real, value.imag)


def _by_value(value: Any) -> object:
    """The same for equal numbers of any type."""
    if isinstance(value, np.ndarray):
        return _exact(value.astype(complex))
    return complex(value) if complex(value) == value else value


def _hashed(*things: object) -> bytes:
    return hashlib.blake2b(repr(things).encode(), digest_size=20).digest()
