"""The one path from a call to its launch, and the prepared calls that it remembers."""
