"""The third level: a program of operations on single real numbers, with loops and buffers."""
