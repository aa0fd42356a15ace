"""Launch policies and the autotuner. No policy can change a result."""

from latred.public import publish as _publish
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

_publish(__name__)
