"""Users' per-site kernels, such as stencils."""
