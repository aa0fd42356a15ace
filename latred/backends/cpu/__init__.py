"""The CPU back end: the system's C++ compiler, ctypes and a pool of threads."""
