"""Pickles name the module of each class, so a module that moves still answers to its old name."""

import sys
from types import ModuleType

from latred.engine import profile
from latred.geometry import lattice

sys.modules.update(
    {
        "latred.dispatch": ModuleType("latred.dispatch"),
        "latred.dispatch.profile": profile,
        "latred.storage.lattice": lattice,
    }
)
