"""From a model and a gallery to ranked results."""
