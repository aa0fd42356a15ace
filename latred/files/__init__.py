"""Fields in HDF5 files that any number of ranks can read. docs/files.md has the format."""
