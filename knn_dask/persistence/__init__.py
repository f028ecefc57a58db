"""Model folders: Parquet and JSON only. Nothing here imports scikit-learn, which loads slowly."""
