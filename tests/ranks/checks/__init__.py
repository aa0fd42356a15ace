"""Checks that run on every rank of a job, in a file for each topic.

Each compares a field spread over ranks with NumPy, or bit for bit with the whole field on one rank.
"""

from checks import files, formulas, halos, lattices, messages, passes, physics, reductions, refusals  # noqa: F401
