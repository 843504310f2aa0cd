"""The comparison that gives the verdict: the untouched model, on each sample."""
