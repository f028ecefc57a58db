#!/usr/bin/env bash
# Start and stop a Dask scheduler and workers on this machine, with mutual TLS.
set -euo pipefail

usage() {
  cat >&2 <<END
usage: $0 start | join ADDRESS | stop
  start   a scheduler and workers
  join    workers only, for the scheduler at ADDRESS (needs its ca.pem and worker.pem)
  stop    whatever start or join began

CLUSTER_DIR      keys, logs and process ids (~/.local/state/knn-dask/cluster)
CLUSTER_HOST     the address to listen on (127.0.0.1)
CLUSTER_PORT     the scheduler's port (8786; 0 takes a free one)
CLUSTER_WORKERS  worker processes (2)
CLUSTER_THREADS  threads in each (the cores, shared out)
CLUSTER_MEMORY   memory limit of each, such as 4GB (the machine's, shared out)
END
  exit 2
}

state=${CLUSTER_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/knn-dask/cluster}
[[ $state == /* ]] || state=$PWD/$state
host=${CLUSTER_HOST:-127.0.0.1}
workers=${CLUSTER_WORKERS:-2}
export DASK_CONFIG=$state/tls/dask.yaml
# Dask's status pages have no login, and listen on every interface unless told otherwise.
private_pages=(--dashboard-address 127.0.0.1:0)

fail() {
  echo "$1" >&2
  exit 1
}

# A process id can be reused, so the process must also name its own id file.
running() {
  [[ -s $state/$1.pid ]] &&
    [[ $(ps -ww -o args= -p "$(<"$state/$1.pid")") == *"--pid-file $state/$1.pid"* ]]
}

launch() {
  nohup dask "$@" --pid-file "$state/$1.pid" --host "$host" --protocol tls "${private_pages[@]}" \
    >"$state/$1.log" 2>&1 </dev/null &
  launched=$!
  echo $launched >"$state/$1.pid"
}

# await ROLE COMMAND...: wait until the command succeeds, or stop everything and say why.
await() {
  for _ in $(seq 600); do
    "${@:2}" && return
    kill -0 "$launched" 2>/dev/null || break
    sleep 0.2
  done
  stop
  fail "The $1 did not start; see $state/$1.log."
}

registered() { [[ $(grep -sc "Registered to" "$state/worker.log") -ge $workers ]]; }

prepare() {
  command -v dask >/dev/null || fail "dask was not found; activate knn-dask's environment."
  if running scheduler || running worker; then
    fail "A cluster is already running from $state; stop it first."
  fi
  (umask 077 && mkdir -p "$state")
  rm -f "$state/scheduler.json" "$state/worker.log"
}

start_workers() {
  launch worker "$@" --nworkers "$workers" --nthreads "${CLUSTER_THREADS:-0}" \
    --memory-limit "${CLUSTER_MEMORY:-auto}" --local-directory "$state/scratch" --no-dashboard
  await worker registered
}

stop() {
  for role in worker scheduler; do
    for tries in $(seq 150); do
      running $role || break
      case $tries in
      1) kill "$(<"$state/$role.pid")" ;;
      149) kill -KILL "$(<"$state/$role.pid")" ;;
      esac
      sleep 0.2
    done
    rm -f "$state/$role.pid"
  done
  rm -f "$state/scheduler.json"
}

case ${1:-} in
start)
  prepare
  [[ -f $DASK_CONFIG ]] || "$(dirname "$0")/make-certificates.sh" "$state/tls"
  launch scheduler --port "${CLUSTER_PORT:-8786}" --scheduler-file "$state/scheduler.json"
  await scheduler test -s "$state/scheduler.json"
  start_workers --scheduler-file "$state/scheduler.json"
  echo "The cluster is running. To use it in this shell:" >&2
  printf 'export DASK_CONFIG=%q DASK_SCHEDULER_FILE=%q\n' "$DASK_CONFIG" "$state/scheduler.json"
  ;;
join)
  [[ $# -eq 2 ]] || usage
  [[ -f $state/tls/worker.pem ]] || fail "Copy ca.pem and worker.pem to $state/tls first."
  DASK_CONFIG=$(dirname "$0")/tls.yaml
  export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$state/tls/ca.pem
  export DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT=$state/tls/worker.pem
  export DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY=$state/tls/worker.pem
  prepare
  start_workers "$2"
  ;;
stop) stop ;;
*) usage ;;
esac
