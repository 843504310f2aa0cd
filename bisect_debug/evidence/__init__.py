"""What a user takes away from a diagnosis: the layer table, reproducers and pictures."""
