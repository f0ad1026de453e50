"""Every family of methods on every kind of data, batch and sweep, beside a hand-written script."""
