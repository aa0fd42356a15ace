"""The field classes that users hold. They sit above the operations, which their methods call."""
