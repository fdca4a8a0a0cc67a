"""The life of one cell: how it is created, given up after a failure, and drained."""
