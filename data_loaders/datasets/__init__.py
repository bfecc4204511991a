"""The stored dataset: its items, labels and splits, and how it is written and read."""
