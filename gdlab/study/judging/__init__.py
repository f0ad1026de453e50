"""Holds runs against their problem's optimum: gaps, stalls and separation."""
