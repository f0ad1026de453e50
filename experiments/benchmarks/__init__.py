"""gdlab beside its peers: `python -m experiments.benchmarks [ROW ...]`."""
