"""Reproductions of published results, and benchmarks."""
