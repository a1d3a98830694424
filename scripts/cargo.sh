#!/usr/bin/env bash
# Runs cargo as the Makefile does: with the build's needs installed, the prebuilt RocksDB if there
# is one, and a target directory that every checkout shares.
set -euo pipefail

install=$(dirname "$0")/install.sh
"$install" compiler
rocksdb=${ROCKSDB_LIB_DIR:-$("$install" rocksdb)}
[ -z "$rocksdb" ] || export ROCKSDB_LIB_DIR=$rocksdb
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/frazil/target}
exec cargo "$@"
