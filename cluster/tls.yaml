# Dask settings for mutual TLS: every peer must show a certificate signed by ca.pem.
# Containers use this file as it is; make-certificates.sh writes a copy for its own folder.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "/etc/knn-dask/keys/ca.pem"
      scheduler:
        cert: "/etc/knn-dask/keys/scheduler.pem"
        key: "/etc/knn-dask/keys/scheduler.pem"
      worker:
        cert: "/etc/knn-dask/keys/worker.pem"
        key: "/etc/knn-dask/keys/worker.pem"
      client:
        cert: "/etc/knn-dask/keys/client.pem"
        key: "/etc/knn-dask/keys/client.pem"
