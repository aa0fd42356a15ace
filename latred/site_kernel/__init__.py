"""Users' per-site kernels, such as stencils, and the halos that they read."""
