"""Stored results, the choice of the best setting, and predictions. They need no JAX."""
