#!/usr/bin/env bash
# Installs one thing that building or testing needs, unless it is there already, and prints the
# directory that holds it. Progress goes to standard error.
#
#   compiler    a C++ compiler, make and libclang, from the system's packages (prints nothing)
#   rocksdb     a prebuilt RocksDB (prints nothing without micromamba: cargo then compiles it)
#   python      a virtual environment with requirements.txt
#   postgres    the Postgres that tests compare Frazil with
#   seaweedfs   an S3 server with an Iceberg REST catalog
#   jdbc        a JDK, and Postgres's JDBC driver as postgresql.jar
#   node        Node.js, and node-postgres under node_modules
#   superset    Apache Superset, in a virtual environment of its own
set -euo pipefail
shopt -s inherit_errexit

ROCKSDB_VERSION=11.8.1 # the one that the rocksdb crate was written for
POSTGRES_VERSION=18
SEAWEEDFS_VERSION=4.18

repository=$(cd "$(dirname "$0")/.." && pwd)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/frazil/tools

fail() {
  echo "error: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
    compgen -G '/usr/lib*/libclang.so' >/dev/null
}

from_debian() {
  has apt-get || fail "install your system's equivalent of these Debian packages: $*"
  local as_root=()
  [ "$EUID" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

# from_conda PREFIX PACKAGE VERSION
from_conda() {
  # A package's record is written after its files, so an interrupted install is done again.
  ! compgen -G "$1/conda-meta/$2-$3[.-]*.json" >/dev/null || return 0
  has micromamba || return 1
  echo "Installing $2 $3 in $1" >&2
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2=$3" >&2 ||
    fail "micromamba could not install $2 $3"
}

install_compiler() {
  has cargo || fail "install Rust 1.95 or later, for example with rustup"
  local missing=()
  has c++ || missing+=(g++)
  has make || missing+=(make)
  has_libclang || missing+=(libclang-dev)
  [ ${#missing[@]} = 0 ] || from_debian "${missing[@]}"
}

install_rocksdb() {
  if from_conda "$tools/rocksdb" rocksdb "$ROCKSDB_VERSION"; then
    echo "$tools/rocksdb/lib"
  else
    echo "Without micromamba, the first build compiles RocksDB too, which takes about 17 CPU minutes." >&2
  fi
}

# from_pypi VENV REQUIREMENTS
from_pypi() {
  local venv=$1 wanted=$2
  if ! cmp --silent "$wanted" "$venv/requirements.txt"; then
    python3 -c 'import ensurepip' 2>/dev/null || from_debian python3 python3-venv
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "install Python 3.11 or later as python3"
    echo "Installing Python packages in $venv" >&2
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted" >&2
    cp "$wanted" "$venv/requirements.txt"
  fi
  echo "$venv/bin"
}

install_python() { from_pypi "$tools/python" "$repository/requirements.txt"; }

install_superset() { from_pypi "$tools/superset" "$repository/tests/clients/superset.txt"; }

install_postgres() {
  local packaged=/usr/lib/postgresql/$POSTGRES_VERSION/bin prefix=$tools/postgres
  # Postgres refuses to run as root, and the user that it runs as instead cannot enter root's home.
  [ "$EUID" != 0 ] || prefix=/var/cache/frazil/postgres
  if [ -x "$packaged/postgres" ]; then
    echo "$packaged"
  elif from_conda "$prefix" postgresql "$POSTGRES_VERSION"; then
    echo "$prefix/bin"
  else
    fail "the tests need Postgres $POSTGRES_VERSION: put micromamba on PATH, or install the package postgresql-$POSTGRES_VERSION"
  fi
}

install_seaweedfs() {
  if from_conda "$tools/seaweedfs" seaweedfs "$SEAWEEDFS_VERSION"; then
    echo "$tools/seaweedfs/bin"
  elif has weed; then
    dirname "$(command -v weed)"
  else
    fail "the tests need SeaweedFS $SEAWEEDFS_VERSION: put micromamba, or SeaweedFS's own program weed, on PATH"
  fi
}

install_jdbc() {
  local missing=()
  has javac || missing+=(default-jdk-headless)
  [ -f /usr/share/java/postgresql.jar ] || missing+=(libpostgresql-jdbc-java)
  [ ${#missing[@]} = 0 ] || from_debian "${missing[@]}"
  echo /usr/share/java
}

install_node() {
  local prefix=$tools/node wanted=$repository/tests/clients
  has npm || from_debian nodejs npm
  if ! cmp --silent "$wanted/package-lock.json" "$prefix/installed.json"; then
    echo "Installing node-postgres in $prefix" >&2
    mkdir -p "$prefix"
    cp "$wanted/package.json" "$wanted/package-lock.json" "$prefix"
    (cd "$prefix" && npm ci --silent --ignore-scripts --no-audit --no-fund >&2)
    cp "$wanted/package-lock.json" "$prefix/installed.json"
  fi
  echo "$prefix"
}

declare -F "install_${1:-}" >/dev/null || fail "usage: $0 compiler|rocksdb|python|postgres|seaweedfs|jdbc|node|superset"
umask 022
mkdir -p "$tools"
exec 9>"$tools/$1.lock"
flock 9
"install_$1"
