"""The asv suite, the speed targets, and a model of many ranks."""
