#!/usr/bin/env bash
# deb.sh BINARY FOLDER: packs a binary that has RocksDB inside it, and prints the package's path.
set -euo pipefail
umask 022

binary=$(realpath "$1") folder=$(realpath "$2") here=$(cd "$(dirname "$0")" && pwd)
"$here/../scripts/install.sh" dpkg >/dev/null
if [[ $(ldd "$binary") == *librocksdb* ]]; then
  echo "error: $binary links a prebuilt RocksDB: build it with cargo install" >&2
  exit 1
fi
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

install -D --strip "$binary" root/usr/bin/frazil
install -D -m 644 "$here/frazil.service" root/usr/lib/systemd/system/frazil.service
install -D -m 644 "$here/frazil.toml" root/etc/frazil/frazil.toml
install -D -m 644 "$here/../LICENSE" root/usr/share/doc/frazil/copyright
cp -r "$here/../monitoring" root/usr/share/doc/frazil/
install -D -t root/DEBIAN "$here"/{postinst,prerm}
echo /etc/frazil/frazil.toml >root/DEBIAN/conffiles

# dpkg-shlibdeps runs only beside such a file.
install -D -m 644 /dev/null debian/control
libraries=$(dpkg-shlibdeps -O root/usr/bin/frazil)
version=$("$binary" --version | cut -d ' ' -f 2) architecture=$(dpkg --print-architecture)
cat >root/DEBIAN/control <<END
Package: frazil
Version: $version
Architecture: $architecture
Maintainer: The Frazil project
Section: database
Priority: optional
Installed-Size: $(du -sk root | cut -f 1)
Depends: adduser, ca-certificates, ${libraries#*=}
Description: streaming database that speaks Postgres
 It keeps SQL views of Kafka topics and database change logs current,
 and keeps Apache Iceberg tables equal to them.
END
package=$folder/frazil_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zzstd -z9 --build root "$package" >&2
echo "$package"
