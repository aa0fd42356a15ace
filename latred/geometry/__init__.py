"""The lattice, its division among ranks, and the order of a field's sites."""
