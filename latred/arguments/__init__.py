"""Wrapping a call's arguments, and the checks that every family shares."""
