"""Many models at once: what broke since the baseline, and how many causes there are."""
