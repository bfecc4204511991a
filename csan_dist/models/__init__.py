"""A model as a chain of modules, and its saved form."""
