"""From a fault to what a person reads about it."""
