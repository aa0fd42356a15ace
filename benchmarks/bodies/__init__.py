"""The fusions that are timed, as users would write them. The tests check these too."""
