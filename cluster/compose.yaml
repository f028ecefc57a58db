# From the repository's root:
#   cluster/make-certificates.sh cluster/tls
#   export CLUSTER_USER=$(id -u)
#   docker compose -f cluster/compose.yaml up --build --detach
#   docker compose -f cluster/compose.yaml run --rm client sweep data/samples/penguins.csv
# No port is published. The workers cannot see the client's files, and do not need to.
name: knn-dask

x-member: &member
  image: knn-dask
  pull_policy: never
  user: ${CLUSTER_USER:?set CLUSTER_USER to the id of the user who owns cluster/tls}
  init: true
  read_only: true
  volumes: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    DASK_CONFIG: /etc/knn-dask/tls.yaml
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786

services:
  scheduler:
    <<: *member
    build: {context: .., dockerfile: cluster/Dockerfile}
    command: dask scheduler --protocol tls --port 8786 --dashboard-address 127.0.0.1:8787
    secrets:
      - {source: ca, target: /etc/knn-dask/keys/ca.pem}
      - {source: scheduler, target: /etc/knn-dask/keys/scheduler.pem}
    restart: unless-stopped

  worker:
    <<: *member
    command: dask worker --protocol tls --nthreads 2 --no-dashboard --dashboard-address 127.0.0.1:0
    secrets:
      - {source: ca, target: /etc/knn-dask/keys/ca.pem}
      - {source: worker, target: /etc/knn-dask/keys/worker.pem}
    depends_on: [scheduler]
    restart: unless-stopped
    deploy:
      replicas: 2
      resources:
        limits: {cpus: "2", memory: 4g}

  client:
    <<: *member
    profiles: [client]
    entrypoint: knn-dask
    working_dir: /files
    volumes: [/tmp, "${CLUSTER_FILES:-..}:/files"]
    secrets:
      - {source: ca, target: /etc/knn-dask/keys/ca.pem}
      - {source: client, target: /etc/knn-dask/keys/client.pem}
    depends_on: [worker]

secrets:
  ca: {file: tls/ca.pem}
  scheduler: {file: tls/scheduler.pem}
  worker: {file: tls/worker.pem}
  client: {file: tls/client.pem}
