"""The compiled search: a k-d tree, its walk, and the integer filter at its leaves."""
