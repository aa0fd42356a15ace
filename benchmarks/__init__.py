"""The asv suite. `harness` says how it measures, and `tables` writes the manual's figures."""
