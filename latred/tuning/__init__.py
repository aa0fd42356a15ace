"""Launch policies and the autotuner. No policy can change a result."""

from latred.tuning.cache import TuneKey, entries
from latred.tuning.policy import BlockAlgorithm, CpuPolicy, LoadModifier, Policy, force
from latred.tuning.search import enabled

__all__ = [
    "BlockAlgorithm",
    "CpuPolicy",
    "LoadModifier",
    "Policy",
    "TuneKey",
    "enabled",
    "entries",
    "force",
]
