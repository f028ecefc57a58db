"""Scoring on held-out rows: splits, measures and the sweep."""
