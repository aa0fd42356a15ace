"""The asv suite, the speed targets, comparisons with peers, and a model of many ranks."""
