"""From a file or a named set to a table or a matrix."""
