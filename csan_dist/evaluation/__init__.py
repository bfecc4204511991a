"""Protocols, ranking and metrics. Knows neither Ray nor MLflow."""
