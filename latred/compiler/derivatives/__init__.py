"""Derivatives: a sweep backwards over a tape, which appends the steps of the adjoint to it."""
