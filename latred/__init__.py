"""Fused, reproducible BLAS-1 reductions for lattice fields, on CPUs and GPUs."""

from latred import blas, block, hints, moved, timeslice, tuning  # noqa: F401
from latred.backends.protocol import CompileError
from latred.compiler.trace.annotations import Array, Complex, Constant, Random, Real
from latred.compiler.trace.numpy_functions import coordinate
from latred.engine.pending import Pending
from latred.engine.profile import Profile, profile
from latred.engine.profile import Tally as Tally
from latred.engine.reduce_arg import ReduceArg
from latred.fields.components import stack
from latred.fields.field import Field
from latred.fields.lattice_field import LatticeField
from latred.fields.spinor import SpinorField
from latred.fields.wrapping import as_field, zeros_like
from latred.files.loading import load
from latred.files.saving import save
from latred.float_mode import default_arithmetic
from latred.fusions.decorators import fused
from latred.fusions.derivatives import grad, vjp
from latred.fusions.protocol import Fusion
from latred.fusions.site_functions import expm, extent, fma, shift, take
from latred.fusions.site_sum import sum as sum
from latred.geometry.lattice import Lattice
from latred.multigrid.aggregates import Aggregates
from latred.public import publish as _publish
from latred.reductions.reduce import reduce, transform_reduce
from latred.reductions.reducer import Reducer
from latred.reductions.segments import Segments
from latred.regions import Slices
from latred.site_kernel.kernel import SiteKernel
from latred.storage.devices import available_devices
from latred.torch_functions import torch_function
from latred.tuning import CpuPolicy, Policy, TuneKey

# isort: split
from latred import qcd, solvers  # noqa: F401, last since they are written with the names above

__version__ = "0.2.0"

# `sum` is public too. Listed here, it would hide Python's after `from latred import *`.
__all__ = [
    "Aggregates",
    "Array",
    "CompileError",
    "Complex",
    "Constant",
    "CpuPolicy",
    "Field",
    "Fusion",
    "Lattice",
    "LatticeField",
    "Pending",
    "Policy",
    "Profile",
    "Random",
    "Real",
    "ReduceArg",
    "Reducer",
    "Segments",
    "SiteKernel",
    "Slices",
    "SpinorField",
    "TuneKey",
    "as_field",
    "available_devices",
    "blas",
    "block",
    "coordinate",
    "default_arithmetic",
    "expm",
    "extent",
    "fma",
    "fused",
    "grad",
    "hints",
    "load",
    "profile",
    "reduce",
    "save",
    "shift",
    "solvers",
    "stack",
    "take",
    "timeslice",
    "torch_function",
    "transform_reduce",
    "tuning",
    "vjp",
    "zeros_like",
]

_publish(__name__)
