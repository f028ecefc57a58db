# Build from the repository's root: docker build -f cluster/Dockerfile -t knn-dask .
FROM python:3.11-slim

COPY pyproject.toml README.md /src/
COPY knn_dask /src/knn_dask
RUN pip install --no-cache-dir "/src[s3,xlsx]" && rm -r /src
COPY cluster/tls.yaml /etc/knn-dask/tls.yaml

# Any user id works: the only folder written to is /tmp.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000
WORKDIR /tmp
CMD ["knn-dask", "--help"]
