#!/usr/bin/env bash
# Make a certificate authority, one certificate for each role, and the Dask settings that use them.
# Whoever can read these files can run code on the cluster.
set -euo pipefail

if [[ $# -ne 1 ]]; then
  echo "usage: $0 FOLDER" >&2
  exit 2
fi
umask 077
mkdir -p "$1"
folder=$(cd "$1" && pwd)
for file in ca.pem scheduler.pem worker.pem client.pem dask.yaml; do
  if [[ -e $folder/$file ]]; then
    echo "$folder/$file exists; choose a new folder, or remove this one to replace its keys." >&2
    exit 2
  fi
done

# The authority's key is thrown away, so no further certificate can ever be signed.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat >"$work/openssl.cnf" <<'END'
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[member]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth, clientAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
END

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$1"; }

new_key "$work/ca.key"
openssl req -x509 -new -sha256 -days 365 -config "$work/openssl.cnf" -extensions authority \
  -key "$work/ca.key" -subj "/CN=knn-dask authority" -out "$folder/ca.pem"
serial=0
for role in scheduler worker client; do
  new_key "$folder/$role.pem"
  openssl req -new -config "$work/openssl.cnf" -key "$folder/$role.pem" -subj "/CN=$role" \
    -out "$work/request"
  openssl x509 -req -sha256 -days 365 -in "$work/request" -set_serial $((++serial)) \
    -CA "$folder/ca.pem" -CAkey "$work/ca.key" -extfile "$work/openssl.cnf" -extensions member \
    >>"$folder/$role.pem" 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
done

# Not by ${text//a/b}, whose quoting differs between bash 3.2 (macOS) and later versions.
placeholder=/etc/knn-dask/keys
while IFS= read -r line; do
  if [[ $line == *"$placeholder"* ]]; then
    line=${line%%"$placeholder"*}$folder${line#*"$placeholder"}
  fi
  printf '%s\n' "$line"
done <"$(dirname "$0")/tls.yaml" >"$folder/dask.yaml"
