"""Which cells to create and which to retire, so that each group reaches its size and its revision."""
