#!/bin/sh
# Installs those of the named Debian packages that are missing. On other systems it only names them.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "Braze needs your system's equivalents of these Debian packages: $*" >&2
    exit 0
fi

missing=
for package; do
    dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null | grep -q '^installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root=
if [ "$(id -u)" -ne 0 ]; then
    as_root=sudo
    if ! command -v sudo >/dev/null; then
        echo "As root, run: apt-get install$missing" >&2
        exit 1
    fi
fi
$as_root apt-get update
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
