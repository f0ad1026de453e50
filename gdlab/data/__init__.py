"""Reads, encodes and splits data. `loading` is the way in. It needs no JAX."""
