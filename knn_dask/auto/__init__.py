"""The automatic rule: a baseline, corrected by a few near rows. Start at `fit.fit_automatic`."""
