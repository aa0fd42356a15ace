"""The fourth level: a program's operations in the order in which they run."""
