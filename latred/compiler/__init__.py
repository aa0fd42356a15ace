"""From a Python function to a C++ functor. Each folder is one level on the way."""
