"""The training loop, its checkpoints, and where it runs: in this process or on Ray Train."""
