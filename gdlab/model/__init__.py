"""The objective: losses, features in dense or sparse storage, and their constants."""
