"""Calls of several passes. Each pass is an ordinary call, of a formula that replays its tape."""
