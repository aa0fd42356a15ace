"""The second level: a graph of whole arrays, in which shifts are applied and loops are found."""
