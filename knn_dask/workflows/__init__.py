"""Whole jobs from files to files, callable from Python."""
