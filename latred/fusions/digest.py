"""What ranks compare of a fusion's call, to find that they all run the same formula."""

from __future__ import annotations

import hashlib
import numbers
from typing import Any

import numpy as np

from latred.compiler.contractions import Contraction
from latred.fusions.checked_call import CheckedCall
from latred.geometry.lattice import axis_number


def digest_of(call: CheckedCall) -> bytes:
    """Of all that the body stores and returns, its constants included.

    It is taken from the trace, since the program also follows from what may differ between ranks:
    the layouts, the device, and which arguments are the same field.
    """
    trace = call.sites.trace(call.members[0]) if call.sites else call.formula.trace
    domain = call.reference_field.domain
    axes = domain.lattice.axes if domain else ""
    steps: list[bytes] = []
    stores = b""
    for operation, inputs, detail in trace.steps:
        if operation == "coordinate":
            detail = axis_number(call.name, axes, detail)
        elif operation == "shift":
            detail = axis_number(call.name, axes, detail[0]), detail[1]
        operands = [steps[step] for step in inputs] + [stores] * (operation in ("read", "store"))
        is_delivery = operation == "converted"  # to the type of an `out`, which a rank may lack
        steps.append(operands[0] if is_delivery else _hashed(operation, operands, _plain(detail)))
        if operation == "store":
            stores = steps[-1]
    return _hashed(stores, [steps[step] for step in trace.results])


def _plain(detail: Any) -> object:
    """Something whose repr is complete, and the same for equal numbers of any type."""
    if isinstance(detail, numbers.Complex):
        return complex(detail) if complex(detail) == detail else detail
    if isinstance(detail, np.ndarray):
        return detail.shape, hashlib.sha256(detail.astype(complex, order="C").data).digest()
    if isinstance(detail, Contraction):
        rows = tuple((r.places, r.factors, *r.columns) for r in detail.rows)
        return _plain((detail.shape, rows, detail.offsets, *detail.operand_offsets))
    return tuple(map(_plain, detail)) if isinstance(detail, tuple) else detail


def _hashed(*things: object) -> bytes:
    return hashlib.sha256(repr(things).encode()).digest()[:16]
