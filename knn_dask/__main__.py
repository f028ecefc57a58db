"""``python -m knn_dask`` is the `knn-dask` command."""

from knn_dask.cli.main import main

if __name__ == "__main__":
    main()
