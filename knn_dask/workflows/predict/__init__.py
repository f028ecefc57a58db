"""From a model folder and a table to predictions."""
