"""Operations on sets of fields: x holds N fields, and y holds M.

A matrix has shape (N, M): its row indexes x and its column y. With fields as columns, updates are
Y += X·A and inner products are X†Y. No length needs a compilation of its own.
"""

from latred.block.docstrings import complete as _complete
from latred.block.products import c_dot_product, h_dot_product, h_dot_product_anorm, re_dot_product
from latred.block.updates import (
    axpy,
    axpy_bzpcx,
    axpy_l,
    axpy_u,
    axpyz,
    axpyz_l,
    axpyz_u,
    caxpy,
    caxpy_bxpz,
    caxpy_l,
    caxpy_u,
    caxpyz,
    caxpyz_l,
    caxpyz_u,
    rotate,
)
from latred.public import publish as _publish

__all__ = [
    "axpy",
    "axpy_bzpcx",
    "axpy_l",
    "axpy_u",
    "axpyz",
    "axpyz_l",
    "axpyz_u",
    "c_dot_product",
    "caxpy",
    "caxpy_bxpz",
    "caxpy_l",
    "caxpy_u",
    "caxpyz",
    "caxpyz_l",
    "caxpyz_u",
    "h_dot_product",
    "h_dot_product_anorm",
    "re_dot_product",
    "rotate",
]

_publish(__name__)
_complete({name: globals()[name] for name in __all__})
