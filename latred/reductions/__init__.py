"""Reductions of any array: whole, by column or by system, with built-in or users' reducers."""
