"""Krylov solvers for A·x = b, with the same bits on any device and any number of ranks.

b is a field or an array, and x comes back as the same kind of object. A is a callable A(out, x),
which gets that kind too, or anything with `@`, such as a SciPy matrix. A solve ends when the true
residual ‖b − Ax‖ is at most max(rtol·‖b‖, atol), and one that fails says so in its result.
`callback(iteration, residual)` is given the iterated relative residual of each iteration.
"""

from latred.public import publish as _publish
from latred.solvers.batch_cg import batch_cg
from latred.solvers.bicgstab import bicgstab
from latred.solvers.cg import cg
from latred.solvers.exactness import in_any_precision
from latred.solvers.gcr import gcr
from latred.solvers.lanczos import Eigenpairs, lanczos
from latred.solvers.linear_operator import as_linear_operator
from latred.solvers.mixed_cg import mixed_cg
from latred.solvers.multishift_cg import multishift_cg
from latred.solvers.pipelined_cg import pipelined_cg
from latred.solvers.result import Result

__all__ = [
    "Eigenpairs",
    "Result",
    "as_linear_operator",
    "batch_cg",
    "bicgstab",
    "cg",
    "gcr",
    "in_any_precision",
    "lanczos",
    "mixed_cg",
    "multishift_cg",
    "pipelined_cg",
]

_publish(__name__)
