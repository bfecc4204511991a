"""From a stored dataset to the batches of each training worker."""
