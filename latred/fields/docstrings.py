"""The parameters that the ways to make a field share."""

from __future__ import annotations

from latred.docstrings import Meanings

PARAMETERS: Meanings = {
    "lattice": ("Lattice", "The sites, and how they are spread over ranks."),
    "site_shape": ("int or tuple of int", "The shape of the array at each site."),
    "real": ("bool", "Whether the numbers are real, rather than complex."),
    "precision": ('{"double", "single", "half", "quarter"}', "How the numbers are stored."),
    "device": ("str", 'One of "cpu", "cuda" and "cuda:N". A GPU is preferred by default.'),
    "subset": ('{"full", "even", "odd"}', "The sites that the field holds."),
    "ls": ("int", "The extent of a fifth dimension."),
    "spin": ("int", "The length of a site's first axis."),
    "color": ("int", "The length of its second axis."),
    "seed": ("int or tuple of int", "Equal seeds give equal numbers. None takes a fresh seed."),
    "noise": ('{"gaussian", "uniform", "z2", "z4"}', "The distribution."),
    "site": ("tuple of int", "Its coordinates on the whole lattice, x first."),
    "component": ("tuple of int", "An index into the site's array."),
    "a": ("array_like", "This rank's values, with the lattice's axes first, from t to x."),
}
