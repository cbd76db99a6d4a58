# shellcheck shell=bash
# Sourced by each script. It moves to the top of the checkout, and puts Debian's own tools first.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH

step() {
    printf '\n==> %s\n' "$*"
}

fail() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

need_root() {
    ((EUID == 0)) || fail "this needs root, to install packages and start sandboxes: run it with sudo"
}

# build DIRECTORY [CMAKE_OPTION]...
build() {
    local directory=$1
    shift
    CMAKE_GENERATOR=Ninja cmake -S . -B "$directory" --log-level=WARNING "$@" >/dev/null
    cmake --build "$directory" --parallel "$(nproc)"
}
