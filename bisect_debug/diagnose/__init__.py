"""From a failed comparison to proven findings: the search, driven by real engines."""
