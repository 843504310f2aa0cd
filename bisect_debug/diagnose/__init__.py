"""From a failed comparison to checked faults. Pure: all that it learns comes from the oracle."""
