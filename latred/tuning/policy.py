"""The knobs of the fused kernel, on each kind of device."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, TypeAlias

from latred.workspace import scope

WARP_SIZE = 32


class BlockAlgorithm(StrEnum):
    """How a block merges its threads' accumulators."""

    RAKING = "RAKING"
    RAKING_COMMUTATIVE_ONLY = "RAKING_COMMUTATIVE_ONLY"
    WARP_REDUCTIONS = "WARP_REDUCTIONS"


class LoadModifier(StrEnum):
    """How loads use the caches. LDG is applied only to fields that the kernel does not write."""

    DEFAULT = "DEFAULT"
    CA = "CA"
    CG = "CG"
    CS = "CS"
    CV = "CV"
    LDG = "LDG"
    VOLATILE = "VOLATILE"


class _Knobs:
    VALUES: ClassVar[dict[str, tuple[Any, ...]]]

    def __post_init__(self) -> None:
        for knob, allowed in self.VALUES.items():
            value = getattr(self, knob)
            spelled = value.upper() if isinstance(value, str) else value
            if spelled not in allowed:
                choices = ", ".join(map(str, allowed))
                raise ValueError(f"{type(self).__name__}: {knob} is {value!r}. Use {choices}.")
            object.__setattr__(self, knob, allowed[allowed.index(spelled)])


@dataclass(frozen=True)
class Policy(_Knobs):
    """A GPU launch policy, after CUB's AgentReducePolicy. An item is an element of a field.

    `vector_load_length` is reduced to what divides `items_per_thread`, and what the fields'
    alignment allows. Where items are sites, a thread takes no more than its registers hold.
    """

    block_threads: int = 256
    items_per_thread: int = 4
    vector_load_length: int = 2
    block_algorithm: BlockAlgorithm | str = BlockAlgorithm.WARP_REDUCTIONS
    load_modifier: LoadModifier | str = LoadModifier.DEFAULT

    VALUES: ClassVar = {
        "block_threads": tuple(range(WARP_SIZE, 1025, WARP_SIZE)),
        "items_per_thread": tuple(range(1, 33)),
        "vector_load_length": (1, 2, 4, 8, 16),
        "block_algorithm": tuple(BlockAlgorithm),
        "load_modifier": tuple(LoadModifier),
    }


@dataclass(frozen=True)
class CpuPolicy(_Knobs):
    """A CPU launch policy: the elements in a tile, how far to prefetch, and into which cache."""

    tile: int = 64
    prefetch_bytes: int = 8192
    prefetch_level: int = 1

    VALUES: ClassVar = {
        "tile": (32, 64, 128, 256, 512),
        "prefetch_bytes": (0, 1024, 2048, 4096, 8192, 16384),
        "prefetch_level": (1, 2, 3),
    }


AnyPolicy: TypeAlias = Policy | CpuPolicy


def force(policy: AnyPolicy) -> AbstractContextManager[None]:
    """Use this policy, in this thread, for every fused kernel on the kind of device it is for."""
    if not isinstance(policy, Policy | CpuPolicy):
        raise TypeError(f"force: policy is a {type(policy).__name__}. Pass a Policy or CpuPolicy.")
    return scope(policy=policy)
