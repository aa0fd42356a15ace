"""The parameters that the solvers share."""

from __future__ import annotations

from latred.docstrings import Meanings

OPERATOR = "callable or matrix"
PARAMETERS: Meanings = {
    "A": (OPERATOR, "A function `A(out, x)` that writes its product to `out`, or any matrix."),
    "b": ("Field or array", "One right-hand side, whatever its shape. It is not changed."),
    "x0": ("Field or array", "The first guess, which is not changed. The default is zero."),
    "rtol": ("float", "The solve stops at ‖b − Ax‖ ≤ max(rtol·‖b‖, atol)."),
    "atol": ("float", "The absolute tolerance."),
    "maxiter": ("int", "The default is ten times the number of unknowns, and at least 1000."),
    "M": (OPERATOR, "A preconditioner: a fixed, Hermitian positive-definite estimate of A⁻¹."),
    "callback": ("callable", "It gets each iteration's number and relative iterated residual."),
    "heavy_quark_tol": ("float", "The heavy-quark residual must reach this too."),
}
