"""Speed, memory and MAP against their targets. Run `python -m benchmarks --help`."""
