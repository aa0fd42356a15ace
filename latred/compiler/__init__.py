"""From a Python function to a C++ functor: trace it, lower it to scalar arithmetic, print that."""
