"""Earlier releases' pickles name internal modules. For those that are gone, latred answers."""

import sys
from types import ModuleType

_GONE = (
    "compiler.numpy_functions",
    "dispatch.profile",
    "fusion.site_algebra",
    "generic.reduce",
    "generic.reducer",
    "generic.segments",
    "storage.lattice",
    "traced.decorators",
    "traced.protocol",
    "traced.site_sum",
)

for _old in _GONE:
    _package = f"latred.{_old.partition('.')[0]}"
    sys.modules[f"latred.{_old}"] = sys.modules["latred"]
    sys.modules.setdefault(_package, ModuleType(_package))
