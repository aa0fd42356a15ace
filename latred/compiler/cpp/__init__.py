"""The last level: C++ text, which nothing reads back."""
