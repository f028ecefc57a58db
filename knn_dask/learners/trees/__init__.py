"""Boosted trees, whose scores become coordinates."""
