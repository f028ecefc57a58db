"""Histogram-based gradient-boosted trees."""
