"""The run folder and its journal, and their mirror in MLflow."""
