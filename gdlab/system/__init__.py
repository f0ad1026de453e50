"""Threads, signals, forks and the standard streams."""
