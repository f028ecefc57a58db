"""Scoring on held-out rows, and the checks that keep those scores unbiased."""
