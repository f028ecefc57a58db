"""The only code that knows Dask: schedulers, progress, chunked and sharded plans."""
