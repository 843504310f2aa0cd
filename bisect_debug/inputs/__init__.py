"""Reading the inputs a user has, and generating the rest."""
