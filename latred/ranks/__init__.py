"""What passes between ranks: the totals of reductions, and halos."""
