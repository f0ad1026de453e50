"""The checks that start from a config: `gdlab check`, and a method's contract."""
