"""Reading files, column kinds, encoding and scaling."""
