#!/bin/sh
# Installs those of the named Debian packages that are missing, or names them where it cannot.
# It removes none to make room for them.
set -eu

say() { echo "bootstrap: $*" >&2; }

if ! command -v apt-get >/dev/null; then
    say "without apt, make sure that this system has its equivalents of: $*"
    exit 0
fi

missing=
for package; do
    # shellcheck disable=SC2016 # dpkg expands this
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

say "installing$missing"
# One source that cannot be reached fails the update, though the others may have all that is needed.
as_root apt-get update -qq >&2 || true
# shellcheck disable=SC2086 # the list is words
if ! as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    --no-remove $missing >/dev/null; then
    say "cannot install packages; as root, run: apt-get install$missing"
    exit 1
fi
