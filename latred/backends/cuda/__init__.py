"""The CUDA back end: NVRTC and the driver, through CuPy."""
