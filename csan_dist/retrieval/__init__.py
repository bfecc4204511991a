"""The saved model, ranking and metrics. Knows neither Ray nor MLflow."""
