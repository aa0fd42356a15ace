"""A plan: the launches of one call, and what each pointer in their arguments points to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from latred.backends import abi
from latred.storage import devices
from latred.storage.storage import Storage


@dataclass
class Launch:
    """One run of a kernel over `blocks` blocks."""

    kernel: Any
    arg: Any
    blocks: int
    work: int = 0  # bytes moved, or their worth in arithmetic; enough is shared among CPU threads
    buffer_bytes: int = 0  # for each block: shared memory, or a thread's own
    completion: Any = None  # the part of arg that is to be given scratch memory
    partial_bytes: int = 0
    counters: int = 0
    buffers: Area | None = None  # that arg.buffers is to point at
    reversal: Pointer | None = None  # a member, and the value that makes the kernel run backwards


class Pointer(NamedTuple):
    """A member of a structure, which points `offset` bytes into something."""

    structure: Any
    member: str
    offset: int


class Purpose(Enum):
    INBOX = auto()  # from the host to the kernels
    MAILBOX = auto()  # from the kernels to the host, which waits
    HANDOVER = auto()  # from one kernel to the next
    BORROWED = auto()  # found for each call by the call's own code


@dataclass(eq=False)
class Area:
    """Memory that is not the caller's. `host` is the host's side of an inbox or a mailbox."""

    purpose: Purpose
    size: int = 0
    in_words: bool = False  # whether kernels write all of it, eight bytes at a time
    pointers: list[Pointer] = field(default_factory=list)
    host: NDArray[np.uint8] = field(init=False)

    def __post_init__(self) -> None:
        if self.purpose is Purpose.INBOX:
            self.host = devices.zeros((self.size,), np.uint8, devices.HOST)

    def lend(self, address: int) -> None:
        for structure, member, offset in self.pointers:
            setattr(structure, member, address + offset)


class Target(NamedTuple):
    """Where a kernel writes one real number, or one structure, of each segment."""

    memory: Storage | Area
    offset: int
    stride: int


class Handover(Area):
    """One task's results, which the next takes as a coefficient."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    step: int

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Handover:
        area = cls(Purpose.HANDOVER, math.prod(shape) * dtype.itemsize)
        area.shape, area.dtype, area.step = shape, dtype, dtype.itemsize
        return area


@dataclass(eq=False, kw_only=True)
class Placeholder(Storage):
    """A field in memory that each call finds anew. Until then its arrays lie elsewhere.

    Their address `base` stands for the start of the `memory`.
    """

    memory: Storage | Area
    base: int


Link: TypeAlias = tuple[Pointer, int, str]  # to a Storage's address of that name


class Plan:
    """It knows the caller's arrays only by their ids, and so keeps none alive."""

    def __init__(self, device: str, links: list[Link] | None = None) -> None:
        """The plans of one call share their `links`."""
        self.device = device
        self.launches: list[Launch] = []
        self.links = [] if links is None else links
        self.areas: dict[Area, None] = {}
        self.writes_fields = False
        self.partial: Any = None  # the scratch memory of the last launch, once it has some

    def point(self, structure: Any, member: str, target: Storage | Area, offset: int = 0) -> None:
        if isinstance(target, Placeholder):
            offset += target.address - target.base
            target = target.memory
        pointer = Pointer(structure, member, offset)
        if isinstance(target, Area):
            target.pointers.append(pointer)
            self.areas[target] = None
        else:
            self.links.append((pointer, id(target), "address"))

    def point_at(self, structure: Any, member: str, field: Storage, attribute: str) -> None:
        """Have a member take an attribute of each call's field."""
        if isinstance(field, Placeholder):
            self.point(structure, member, field, getattr(field, attribute) - field.address)
        else:
            self.links.append((Pointer(structure, member, 0), id(field), attribute))

    def point_at_field(self, ref: Any, field: Storage) -> None:
        """Fill an abi.FieldRef."""
        self.point(ref, "data", field)
        if field.is_fixed:
            self.point_at(ref, "scales", field, "scales_address")
            ref.plane_stride = field.plane_stride
            if not field.is_dense:  # the kernel gets a copy
                self.point_at(ref, "plane_stride", field, "plane_stride")

    def list_fields(self, arg: Any, fields: Sequence[Storage]) -> None:
        """A few fields go within a kernel's argument, and more in an inbox."""
        refs = arg.listed
        if len(fields) > len(refs):
            inbox = Area(Purpose.INBOX, len(fields) * abi.FIELD_REF_BYTES)
            refs = (abi.FieldRef * len(fields)).from_buffer(inbox.host)
            self.point(arg, "fields", inbox)
        for ref, member in zip(refs, fields, strict=False):
            self.point_at_field(ref, member)

    def areas_for(self, purpose: Purpose) -> list[Area]:
        return [area for area in self.areas if area.purpose is purpose]
