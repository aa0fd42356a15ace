"""Cutting a tape into passes over the lattice, each of which is a tape for one kernel."""
