"""How large data may be. Each limit is checked before the memory is taken."""

MAX_BYTES = 2**32  # of a text or .npz file, after decompression
MAX_INFLATION = 200  # decompressed over compressed size, once past FREE_BYTES
FREE_BYTES = 2**28
MAX_WIDTH = 10_000_000  # the highest LIBSVM index
MAX_COLUMNS = 100_000  # of a table
MAX_LEVELS = 10_000  # of one categorical column
MAX_CLASSES = 1_000
MAX_DEGREE = 30
MAX_TERMS = 20_000  # of a polynomial
MAX_CELLS = 4_000_000_000  # of a dense matrix that gdlab builds
MAX_DENSIFIED_CELLS = 2**25  # of sparse rows that a step makes dense, unless a tenth is filled
