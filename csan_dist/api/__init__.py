"""The workflow of each command, as a function that `csan_dist` exports."""
