"""From answers to decisions: costs, thresholds, coverage, and results that are held back."""
