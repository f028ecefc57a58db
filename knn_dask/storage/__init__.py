"""Versioned folders of Parquet and JSON, published atomically."""
