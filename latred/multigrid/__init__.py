"""The boxes of a multigrid, and the transfers between its levels."""
