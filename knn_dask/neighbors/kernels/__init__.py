"""The compiled search: a k-d tree with an integer filter at its leaves."""
