"""The knobs of the fused kernel, on each kind of device."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, TypeAlias

from latred.workspace import scope

WARP_SIZE = 32


class BlockAlgorithm(StrEnum):
    """How a block merges its threads' accumulators. The names are CUB's.

    Examples
    --------
    >>> [str(x) for x in tuning.BlockAlgorithm]
    ['RAKING', 'RAKING_COMMUTATIVE_ONLY', 'WARP_REDUCTIONS']
    """

    RAKING = "RAKING"
    RAKING_COMMUTATIVE_ONLY = "RAKING_COMMUTATIVE_ONLY"
    WARP_REDUCTIONS = "WARP_REDUCTIONS"


class LoadModifier(StrEnum):
    """How loads use the caches. LDG is applied only to fields that the kernel does not write.

    Examples
    --------
    >>> [str(x) for x in tuning.LoadModifier]
    ['DEFAULT', 'CA', 'CG', 'CS', 'CV', 'LDG', 'VOLATILE']
    """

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
    """How a kernel shares out its work on a GPU, after CUB's AgentReducePolicy.

    It changes the speed, and never the result.

    Parameters
    ----------
    block_threads : int, optional
        A multiple of 32, up to 1024.
    items_per_thread : int, optional
        From 1 to 32 elements. Where items are sites, a thread takes no more than its registers
        hold.
    vector_load_length : int, optional
        1, 2, 4, 8 or 16. It is reduced to what divides `items_per_thread`, and what the fields'
        alignment allows.
    block_algorithm : BlockAlgorithm or str, optional
        How a block merges its threads' sums.
    load_modifier : LoadModifier or str, optional
        How loads use the caches.

    Examples
    --------
    >>> latred.Policy(block_threads=128).items_per_thread
    4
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
    """How a kernel shares out its work on a CPU. It changes the speed, and never the result.

    Parameters
    ----------
    tile : int, optional
        The elements in a tile: a power of two from 32 to 512.
    prefetch_bytes : int, optional
        How far to prefetch: 0, or a power of two from 1024 to 16384.
    prefetch_level : int, optional
        The cache to prefetch into: 1, 2 or 3.

    Examples
    --------
    >>> latred.CpuPolicy(tile=256)
    CpuPolicy(tile=256, prefetch_bytes=8192, prefetch_level=1)
    """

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
    """Use this policy, in this thread, for every fused kernel on the kind of device it is for.

    Parameters
    ----------
    policy : Policy or CpuPolicy
        It holds inside the `with` block.

    Examples
    --------
    >>> with tuning.force(latred.CpuPolicy(tile=256)):
    ...     blas.norm2(np.ones(1000))
    1000.0
    """
    if not isinstance(policy, Policy | CpuPolicy):
        raise TypeError(f"force: policy is a {type(policy).__name__}. Pass a Policy or CpuPolicy.")
    return scope(policy=policy)
