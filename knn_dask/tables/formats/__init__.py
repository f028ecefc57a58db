"""A reader for each file format, and the CSV writer."""
