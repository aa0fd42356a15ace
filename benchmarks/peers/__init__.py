"""Other libraries' ways to do what the bodies do. Those for BLAS are in `latred.bench`."""
