"""Runs what each level of the compiler makes of a body, in NumPy, at all sites at once.

It refuses with a `Fault` what a kernel would get wrong in silence, or what would not compile.
"""
