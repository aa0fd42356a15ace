"""How the work on a site is arranged. A back end chooses that, and no choice changes a bit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Outline(NamedTuple):
    """What a back end knows of a body when it chooses."""

    is_long: bool  # too long or too large to be spelled out
    may_be_staged: bool  # short, and reads each field only at its own site
    has_momenta: bool
    is_wide: bool  # most of its work is on arrays that would not fit a thread's registers


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Unless the body `fetches` a few numbers at a time as it needs them, its sites are staged:
    the kernel brings them near before it starts, and takes them back afterwards."""

    fetches: bool
    has_loops: bool  # whether what repeats is rolled up, and long arrays go through buffers
    longest_run: int = 24  # reals, that are fetched or stored at once
    trays: int = 2  # runs that may be on their way
    shared_bytes: int = 0  # if a team of threads takes each site, the fast memory that they share
