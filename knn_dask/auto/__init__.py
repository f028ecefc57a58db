"""What the automatic rule learns: views, their votes, and a blend of the best."""
