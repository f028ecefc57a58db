"""A small network, whose scores become coordinates."""
