"""Plans a config's runs, drives the engine through them, and tabulates what it records."""
