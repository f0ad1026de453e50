"""From arrays to a problem, without a config."""
