"""The first level: the body runs on symbols, and a tape records each of its steps."""
