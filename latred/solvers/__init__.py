"""Krylov solvers for A·x = b, with the same bits on any device and any number of ranks.

b is a field or an array, and x comes back as the same kind of object. A is a callable A(out, x),
which gets that kind too, or anything with `@`, such as a SciPy matrix. A solve ends when the true
residual ‖b − Ax‖ is at most rtol·‖b‖, and one that fails says so in its result.
`callback(iteration, residual)` is given the iterated relative residual of each iteration.
"""

from latred.solvers.bicgstab import bicgstab
from latred.solvers.cg import cg
from latred.solvers.gcr import gcr
from latred.solvers.linear_operator import as_linear_operator
from latred.solvers.mixed_cg import mixed_cg
from latred.solvers.multishift_cg import multishift_cg
from latred.solvers.result import Result

__all__ = ["Result", "as_linear_operator", "bicgstab", "cg", "gcr", "mixed_cg", "multishift_cg"]
