"""The largest input that is accepted. Anything beyond is refused before it can exhaust memory."""

MAX_COLUMNS = 100_000
MAX_CLASSES = 10_000
MAX_CATEGORIES = 1_000_000
MAX_CELL_BYTES = 2**20
MAX_LINE_BYTES = 16 * 2**20
# Sparse ARFF files and workbooks unpack to far more than their size on disk.
MAX_SPARSE_CELLS = 500_000_000
MAX_WORKBOOK_BYTES = 2 * 2**30
#: The largest absolute value of a feature. Differences of such numbers still fit float64.
LARGEST_NUMBER = 1e307
#: From here on, two whole numbers may have one float64.
MAX_EXACT_INTEGER = 2.0**53
