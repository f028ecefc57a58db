"""Comparing new rows with those that a model learned from."""
