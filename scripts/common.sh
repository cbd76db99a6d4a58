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

updated=false

# A source that fails may well be a third party's, and the install shows whether it mattered.
update_lists() {
    $updated || apt-get update -q || echo "Some of apt's sources failed; going on with the rest."
    updated=true
}

apt_install() {
    DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "$@" ||
        fail "apt could not install $*: check that it can reach a Debian mirror"
}

# install_lists LIST...: what is missing of those in scripts/packages.
install_lists() {
    local package missing=()
    while read -r package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            missing+=("$package")
    done < <(cd scripts/packages && grep -hv '^\(#\|$\)' -- "$@")
    ((${#missing[@]})) || return 0
    need_root
    step "Installing ${missing[*]}"
    update_lists
    apt_install "${missing[@]}"
}
