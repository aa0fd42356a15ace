"""BLAS-1 on fields, each operation in one pass.

a, b and c are real coefficients, and alpha, beta and gamma complex ones. Lists of fields make a
batch, with one value of each coefficient or one for each member. A reduction takes `out=`: an array
on the fields' device, or a tuple of them, that receives the result with no wait.
"""

from typing import TYPE_CHECKING

from latred.blas.docstrings import complete as _complete
from latred.blas.fused_reductions import (
    axpbyz_norm,
    axpy_cg_norm,
    axpy_norm,
    axpy_re_dot,
    cabxpy_ax_norm,
    cabxpyz_ax_norm,
    caxpby_norm,
    caxpbypz_ymbw_c_dot_product_uy_norm_y,
    caxpy_dot_zy,
    caxpy_norm,
    caxpy_xmaz_norm_x,
    quadruple_cg3_init_norm,
    quadruple_cg3_update_norm,
    xmy_norm,
    xpay_c_dot_zy,
)
from latred.blas.reductions import (
    c_dot_product,
    c_dot_product_norm_a,
    c_dot_product_norm_ab,
    c_dot_product_norm_b,
    heavy_quark_residual_norm,
    max_abs,
    max_deviation,
    norm,
    norm1,
    norm2,
    quadruple_cg_reduction,
    re_dot_product,
    re_dot_product_norm_a,
    triple_cg_reduction,
    vdot,
    xpy_heavy_quark_residual_norm,
)
from latred.blas.updates import (
    ax,
    axpby,
    axpbypczw,
    axpbyz,
    axpy,
    axpy_bzpcx,
    axpy_zpbx,
    axy,
    cabxpy_ax,
    caxpby,
    caxpbypczpw,
    caxpbypz,
    caxpbypz_ymbw,
    caxpy,
    caxpy_bxpz,
    caxpy_bzpx,
    caxpy_xmaz,
    caxpy_xmaz_mr,
    copy,
    cxpaypbz,
    mxpy,
    triple_cg_update,
    xpay,
    xpayz,
    xpy,
    zero,
)
from latred.public import publish as _publish

__all__ = [
    "ax",
    "axpby",
    "axpbypczw",
    "axpbyz",
    "axpbyz_norm",
    "axpy",
    "axpy_bzpcx",
    "axpy_cg_norm",
    "axpy_norm",
    "axpy_re_dot",
    "axpy_zpbx",
    "axy",
    "c_dot_product",
    "c_dot_product_norm_a",
    "c_dot_product_norm_ab",
    "c_dot_product_norm_b",
    "cabxpy_ax",
    "cabxpy_ax_norm",
    "cabxpyz_ax_norm",
    "caxpby",
    "caxpby_norm",
    "caxpbypczpw",
    "caxpbypz",
    "caxpbypz_ymbw",
    "caxpbypz_ymbw_c_dot_product_uy_norm_y",
    "caxpy",
    "caxpy_bxpz",
    "caxpy_bzpx",
    "caxpy_dot_zy",
    "caxpy_norm",
    "caxpy_xmaz",
    "caxpy_xmaz_mr",
    "caxpy_xmaz_norm_x",
    "copy",
    "cxpaypbz",
    "heavy_quark_residual_norm",
    "max_abs",
    "max_deviation",
    "mxpy",
    "norm",
    "norm1",
    "norm2",
    "quadruple_cg3_init_norm",
    "quadruple_cg3_update_norm",
    "quadruple_cg_reduction",
    "re_dot_product",
    "re_dot_product_norm_a",
    "triple_cg_reduction",
    "triple_cg_update",
    "vdot",
    "xmy_norm",
    "xpay",
    "xpay_c_dot_zy",
    "xpayz",
    "xpy",
    "xpy_heavy_quark_residual_norm",
    "zero",
]

_publish(__name__)
_complete({name: globals()[name] for name in __all__})

_OURS_FOR = {
    "dot": "vdot(x, y), which conjugates x",
    "dotc": "vdot(x, y)",
    "nrm2": "norm(x)",
    "scal": "ax(alpha, x)",
    "asum": "norm1(x), which for complex fields adds the moduli",
}

if not TYPE_CHECKING:  # where it would make any name exist

    def __getattr__(name):
        advice = f" Use blas.{_OURS_FOR[name]}." if name in _OURS_FOR else ""
        raise AttributeError(f"module 'latred.blas' has no attribute {name!r}.{advice}")
