"""The status that a pass ends with."""
