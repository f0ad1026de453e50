"""Reads a config and expands its sweeps. It needs no JAX, so a mistake shows at once."""
