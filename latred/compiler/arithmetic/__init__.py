"""Single numbers: their nodes, and how each operation is spelled out on real and complex ones."""
