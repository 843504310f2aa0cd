"""Finding a rewrite that the target gets right, and checking the model that results."""
