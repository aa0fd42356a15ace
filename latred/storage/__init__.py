"""What a field is made of: its memory and precision. Nothing here computes."""
