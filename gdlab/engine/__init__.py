"""Trains batches of runs on devices. It knows of no config and no file."""
