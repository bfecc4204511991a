"""Writes a model as ONNX graphs, with what their preprocessing needs, for use without this project or torch."""

import os

# ONNX Runtime reads this when it is imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
