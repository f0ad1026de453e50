"""Names the user's code by what it traces to, so that no stale program or run is reused."""
