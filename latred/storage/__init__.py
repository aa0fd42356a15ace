"""What a field is made of: its memory, precision and geometry. Nothing here computes."""
