"""The summary, the figures and the page, drawn from stored results alone."""
