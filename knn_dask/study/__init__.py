"""Comparing rules over data sets: folds, scores, statistics and the report."""
