"""Pickles name the module of each class, so a module that moves still answers to its old name."""

import sys
from importlib import import_module
from types import ModuleType

_NEW_NAMES = {
    "dispatch.profile": "engine.profile",
    "fusion.site_algebra": "compiler.numpy_functions",
    "generic.reduce": "reductions.reduce",
    "generic.reducer": "reductions.reducer",
    "generic.segments": "reductions.segments",
    "storage.lattice": "geometry.lattice",
    "traced.decorators": "fusions.decorators",
    "traced.protocol": "fusions.protocol",
    "traced.site_sum": "fusions.site_sum",
}

for _old, _new in _NEW_NAMES.items():
    _package = f"latred.{_old.partition('.')[0]}"
    sys.modules[f"latred.{_old}"] = import_module(f"latred.{_new}")
    sys.modules.setdefault(_package, ModuleType(_package))
