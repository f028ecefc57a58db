"""What a table holds: its columns, its target, and their limits."""
