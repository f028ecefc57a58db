"""What only the automatic models of knn-dask 0.2 are made of. `migrations.py` registers it."""
