"""Getting each call's coefficients to its kernels."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from latred.arguments.coefficients import (
    NUMBER_TYPES,
    Coefficient,
    Seeds,
    dtype_of,
    needs_complex_fields,
    seed_keys,
    shape_of,
)
from latred.backends import backend
from latred.backends.plan import Area, Handover, Plan, Purpose
from latred.engine.operation import CoefficientWriter
from latred.float_mode import in_default_mode
from latred.storage.storage import Storage

Table = tuple[Any, int]  # a kernel's argument, with its `values` and `sources`, and its members


def writer_for(
    name: str,
    coefficients: Sequence[Coefficient],
    tables: Sequence[Table],
    plan: Plan,
    first_segment: int = 0,
) -> CoefficientWriter | None:
    """Point the tables at what is read by pointer, and return a function that writes the rest.

    A table's segments are members of a batch, or one member's segments from `first_segment` on.
    """
    starts = [0, *itertools.accumulate(members for _, members in tables)]
    columns = [0, *itertools.accumulate(c.parts for c in coefficients)]
    by_value, steps = [], []
    for c, column in zip(coefficients, columns, strict=False):
        source, (member_step, segment_step) = c.value, c.steps or (0, 0)
        if isinstance(source, Storage | Handover | list):
            parts = 1 + (dtype_of(source).kind == "c")
        elif segment_step:  # too many to pass by value
            shape, parts = shape_of(source), c.parts
            source = Area(Purpose.INBOX, 8 * parts * math.prod(shape))
            target = source.host.view((float, complex)[parts - 1]).reshape(shape)
            steps.append(copier(name, c, target))
        else:
            by_value.append((c, column))
            continue
        for (arg, _), start in zip(tables, starts, strict=False):
            array = source[start] if isinstance(source, list) else source
            first = (start * member_step + first_segment * segment_step) * parts
            for part in range(min(parts, c.parts)):
                arg.sources[column + part].stride = (
                    8 * parts * (segment_step if c.shape else member_step)
                )
                plan.point(arg.sources[column + part], "data", array, 8 * (first + part))

    if by_value and starts[-1] == 1 and all(_is_number(c) for c, _ in by_value):
        steps.append(_number_writer(by_value, tables[0][0].values))
    elif by_value:
        steps.append(_table_writer(name, by_value, tables, starts, columns[-1], plan.device))
    return in_sequence(steps)


def in_sequence(steps: Sequence[CoefficientWriter]) -> CoefficientWriter | None:
    if len(steps) < 2:
        return next(iter(steps), None)
    return lambda args: [step(args) for step in steps]


def copier(name: str, coefficient: Coefficient, target: Any) -> CoefficientWriter:
    """Copies a coefficient from the host into an array."""
    label, position, _, value, *_ = coefficient
    shape = target.shape if math.prod(shape_of(value)) == target.size else ()

    def copy_as_given(args: Sequence[Any]) -> None:
        target[...] = args[position]

    def copy_reshaped(args: Sequence[Any]) -> None:
        target[...] = np.asarray(args[position]).reshape(shape)

    def copy_real(args: Sequence[Any]) -> None:
        values = np.asarray(args[position])
        if values.imag.any():
            raise needs_complex_fields(name, label)
        target[...] = values.real.reshape(shape)

    if dtype_of(value).kind == "c" and target.dtype.kind != "c":
        return in_default_mode(copy_real)
    copy = copy_as_given if shape_of(value) in (shape, ()) else copy_reshaped
    is_exact = dtype_of(value).char in "dD" and target.dtype.char in "dD"
    return copy if is_exact or dtype_of(value) == target.dtype else in_default_mode(copy)


def _table_writer(
    name: str,
    by_value: list[tuple[Coefficient, int]],
    tables: Sequence[Table],
    starts: list[int],
    width: int,
    device: str,
) -> CoefficientWriter:
    """A row for each member, which is filled here and then dealt out to the launches."""
    rows = [np.frombuffer(arg.values)[: members * width] for arg, members in tables]
    table = rows[0] if len(rows) == 1 else np.zeros(starts[-1] * width)
    steps = []
    for c, column in by_value:
        cells = table.reshape(-1, width)[:, column : column + c.parts]
        target = cells.view((float, complex)[c.parts - 1])[:, 0]
        is_seed = isinstance(c.value, Seeds)
        steps.append(_seed_writer(name, c, target, device) if is_seed else copier(name, c, target))

    def deal(args: Sequence[Any]) -> None:
        for row, start in zip(rows, starts, strict=False):
            row[:] = table[start * width : start * width + row.size]

    return in_sequence(steps + [deal] * (len(rows) > 1)) or deal


def _seed_writer(name: str, seeds: Coefficient, target: Any, device: str) -> CoefficientWriter:
    what, position, members = f"{name}: {seeds.label}", seeds.position, seeds.members
    keys, is_capturing = target.view(np.uint64), backend(device).is_capturing

    def write(args: Sequence[Any]) -> None:
        if is_capturing():
            raise ValueError(
                f"{what} is on the host, so each replay of the graph would repeat its noise. Pass "
                "a uint64 array of one element on the GPU, and change that between replays."
            )
        keys[...] = seed_keys(args[position], members, what)

    return write


def _is_number(coefficient: Coefficient) -> bool:
    value = coefficient.value
    return type(value) in NUMBER_TYPES and (coefficient.parts == 2 or dtype_of(value).kind != "c")


def _number_writer(by_value: list[tuple[Coefficient, int]], values: Any) -> CoefficientWriter:
    """The short path, for one launch and plain numbers."""
    columns = [(c.position, column, c.parts == 2) for c, column in by_value]
    pack, pick = struct.Struct(f"{len(columns)}d").pack_into, itemgetter(*(x[0] for x in columns))
    first, start, _ = columns[0]

    def write_one(args: Sequence[Any]) -> None:
        values[start] = args[first]

    def write_reals(args: Sequence[Any]) -> None:
        pack(values, 8 * start, *pick(args))

    def write_any(args: Sequence[Any]) -> None:
        for position, column, is_complex in columns:
            value = args[position]
            values[column] = value.real
            if is_complex:
                values[column + 1] = value.imag

    are_in_a_row = [x[1:] for x in columns] == [(start + k, False) for k in range(len(columns))]
    write = write_any if not are_in_a_row else write_one if len(columns) == 1 else write_reals
    widens = any(dtype_of(c.value).char in "fF" for c, _ in by_value)
    return in_default_mode(write) if widens else write
