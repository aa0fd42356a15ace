"""The family of operations that are written as Python functions, and traced into one kernel."""
