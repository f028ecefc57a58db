"""Exact neighbour search and the neighbour table."""
