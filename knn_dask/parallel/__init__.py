"""The only package that imports Dask: schedulers, tasks, shards and progress."""
