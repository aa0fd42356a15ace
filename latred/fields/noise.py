"""Random fields, the same on every device and grid of ranks."""

from __future__ import annotations

import secrets
from typing import Any, Literal, TypeAlias, get_args

from latred.backends.sources import KERNELS
from latred.seeds import Seed, key_of
from latred.site_kernel.kernel import SiteKernel
from latred.storage.precision import MAX_PLAIN_SITE_REALS, check_site_size

Kind: TypeAlias = Literal["gaussian", "uniform", "z2", "z4"]
KINDS = get_args(Kind)

_noise = SiteKernel(
    KERNELS / "common" / "noise.h", "noise", out="write", kind="real", low="real", high="real"
)


def fill(field: Any, seed: Seed | None, kind: str) -> None:
    if kind not in KINDS:
        raise ValueError(f"random: noise is {kind!r}. Use one of {', '.join(KINDS)}.")
    if kind == "z4" and field.dtype.kind != "c":
        raise ValueError('random: "z4" noise is complex. For a real field, use "z2".')
    check_site_size("random", field._storage.site_reals, MAX_PLAIN_SITE_REALS)
    if seed is None:
        seed = secrets.randbits(64)
        seed = seed if field.comm is None else field.comm.bcast(seed)
    high, low = divmod(key_of(seed, "random: seed"), 2**32)
    _noise(field, KINDS.index(kind), low, high)
