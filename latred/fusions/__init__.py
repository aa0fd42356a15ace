"""The family of operations that are written as Python functions, and compiled into kernels."""
