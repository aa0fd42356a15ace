"""The values that a body takes from outside. Each call has those that hold when it is made."""
