#!/usr/bin/env bash
# Installs one thing that building or testing needs, unless it is there already, and prints the
# directory that holds it. Progress goes to standard error.
#
#   compiler    a C++ compiler, make, libclang and OpenSSL, from the system's packages (prints nothing)
#   rocksdb     a prebuilt RocksDB (prints nothing without micromamba: cargo then compiles it)
#   python      a virtual environment with requirements.txt
#   postgres    the Postgres that tests compare Frazil with
#   mysql       the MySQL that tests capture
#   seaweedfs   an S3 server with an Iceberg REST catalog
#   jdbc        a JDK, and Postgres's JDBC driver as postgresql.jar
#   node        Node.js, and node-postgres under node_modules
#   dbt         dbt with its RisingWave adapter, in a virtual environment of its own
#   superset    Apache Superset, in a virtual environment of its own
#   namespaces  unshare, nsenter and ip, for tests that need a network or a disk of their own
#   dpkg        what builds a Debian package
#   fuzz        cargo fuzz
#   chromium    the browser that the console is tested in
#   prometheus  Prometheus and promtool
#   helm        Helm, to lint and render the chart
#   compose     Docker Compose, to render the stack
#   moto        a stand-in for AWS Glue, in a virtual environment of its own
#   minio       another S3 server
#   azurite     Microsoft's stand-in for Azure Blob Storage
#   gcs         a stand-in for Google Cloud Storage, in a virtual environment of its own
#   java        the JDK that Spark, Trino and Flink run on (prints its home)
#   flink       the jars of Flink, the benchmarks' peer
#   spark       PySpark with Iceberg, in a virtual environment of its own
#   trino       the Trino server (prints its home)
set -euo pipefail
shopt -s inherit_errexit

ROCKSDB_VERSION=11.8.1 # the one that the rocksdb crate was written for
POSTGRES_VERSION=18
MYSQL_VERSION=8.4.2
SEAWEEDFS_VERSION=4.18
MINIO_VERSION=2025.01.20.14.49.07
AZURITE_VERSION=3.35.0
JAVA_VERSION=17
TRINO_VERSION=434
PROMETHEUS_VERSION=2.34.0
HELM_VERSION=4.2.0
COMPOSE_VERSION=5.5.1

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

# from_conda PREFIX PACKAGE VERSION [FLAG...]
from_conda() {
  # A package's record is written after its files, so an interrupted install is done again.
  ! compgen -G "$1/conda-meta/$2-$3[.-]*.json" >/dev/null || return 0
  has micromamba || return 1
  echo "Installing $2 $3 in $1" >&2
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:4}" "$2=$3" >&2 ||
    fail "micromamba could not install $2 $3"
}

install_compiler() {
  has cargo || fail "install Rust 1.95 or later, for example with rustup"
  local missing=()
  has c++ || missing+=(g++)
  has make || missing+=(make)
  has_libclang || missing+=(libclang-dev)
  has pkg-config && pkg-config --exists openssl || missing+=(pkg-config libssl-dev)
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

install_dbt() { from_pypi "$tools/dbt" "$repository/tests/clients/dbt.txt"; }
install_superset() { from_pypi "$tools/superset" "$repository/tests/clients/superset.txt"; }
install_moto() { from_pypi "$tools/moto" "$repository/tests/engines/moto.txt"; }
install_gcs() { from_pypi "$tools/gcs" "$repository/tests/engines/gcs.txt"; }
install_spark() { from_pypi "$tools/spark" "$repository/tests/engines/spark.txt"; }

install_flink() {
  from_pypi "$tools/flink" "$repository/bench/flink/requirements.txt" >/dev/null
  compgen -G "$tools/flink/lib/python*/site-packages/pyflink/lib"
}

install_minio() {
  from_conda "$tools/minio" minio-server "$MINIO_VERSION" || fail "MinIO needs micromamba on PATH"
  echo "$tools/minio/bin"
}

install_trino() {
  from_conda "$tools/trino" trino-server "$TRINO_VERSION" --no-deps || fail "Trino needs micromamba on PATH"
  echo "$tools/trino/opt/trino-server"
}

install_prometheus() {
  from_conda "$tools/prometheus" prometheus "$PROMETHEUS_VERSION" || fail "Prometheus needs micromamba on PATH"
  echo "$tools/prometheus/bin"
}

install_helm() {
  from_conda "$tools/helm" kubernetes-helm "$HELM_VERSION" --no-deps || fail "Helm needs micromamba on PATH"
  echo "$tools/helm/bin"
}

install_compose() {
  from_conda "$tools/compose" docker-compose "$COMPOSE_VERSION" --no-deps || fail "Compose needs micromamba on PATH"
  dirname "$(find "$tools/compose" -type f -name docker-compose | head -n 1)"
}

install_namespaces() {
  has unshare && has nsenter && has ip || from_debian util-linux iproute2
  dirname "$(command -v unshare)"
}

install_dpkg() {
  has dpkg-shlibdeps || from_debian dpkg-dev
  dirname "$(command -v dpkg-shlibdeps)"
}

install_fuzz() {
  [ -x "$tools/fuzz/bin/cargo-fuzz" ] || cargo install --quiet --locked --debug --root "$tools/fuzz" cargo-fuzz >&2
  echo "$tools/fuzz/bin"
}

install_chromium() {
  has chromium || from_debian chromium fonts-dejavu-core
  dirname "$(command -v chromium)"
}

install_java() {
  local homes=/usr/lib/jvm/java-$JAVA_VERSION-openjdk-
  compgen -G "$homes*/bin/javac" >/dev/null || from_debian "openjdk-$JAVA_VERSION-jdk-headless"
  compgen -G "$homes*" | head -n 1
}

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

install_mysql() {
  from_conda "$tools/mysql" mysql-server "$MYSQL_VERSION" || fail "MySQL needs micromamba on PATH"
  echo "$tools/mysql/bin"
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

install_azurite() {
  local prefix=$tools/azurite-$AZURITE_VERSION
  has npm || from_debian nodejs npm
  [ -x "$prefix/node_modules/.bin/azurite-blob" ] ||
    npm install --prefix "$prefix" --silent --ignore-scripts --no-audit --no-fund "azurite@$AZURITE_VERSION" >&2
  echo "$prefix/node_modules/.bin"
}

declare -F "install_${1:-}" >/dev/null || fail "usage: $0 $(compgen -A function install_ | cut -c 9- | paste -s -d '|')"
umask 022
mkdir -p "$tools"
exec 9>"$tools/$1.lock"
flock 9
"install_$1"
