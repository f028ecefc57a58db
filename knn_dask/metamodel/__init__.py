"""Predicting k from a data set's complexity profile."""
