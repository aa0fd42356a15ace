"""What `latred bench`, `latred tune` and the asv suite run. None of it is public."""
