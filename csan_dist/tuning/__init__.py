"""Ray Tune campaigns, and comparisons over methods, datasets and seeds."""
