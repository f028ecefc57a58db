"""Voting rules: from a neighbour table to class probabilities."""
