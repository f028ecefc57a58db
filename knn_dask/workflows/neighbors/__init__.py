"""The neighbour join, from files to files."""
