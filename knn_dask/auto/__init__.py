"""The automatic rule: it learns views and blends their votes. Start at `fit.fit_automatic`."""
