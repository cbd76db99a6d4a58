# shellcheck shell=bash
# Sourced by scripts/setup, after common.sh. It installs a runsc that is recent enough.

readonly oldest_runsc=20240701
readonly backports_list=/etc/apt/sources.list.d/glovebox-backports.list
readonly keyring=/usr/share/keyrings/debian-archive-keyring.gpg
readonly own_release="put gVisor's own release in /usr/local/bin: https://gvisor.dev/docs/user_guide/install/"

# The address from which apt has the packages of one Debian release, if it has them.
mirror_of() {
    # shellcheck disable=SC2016 # apt expands this, not the shell
    apt-get indextargets --format '$(REPO_URI)' 'Created-By: Packages' "Origin: $1" \
        "Codename: $2" | sed -n 1p
}

# os_field NAME: its value in /etc/os-release.
os_field() {
    sed -n "s/^$1=//p" /etc/os-release | tr -d \"\'
}

release=$(os_field VERSION_CODENAME)

# Both gVisor's own versions and Debian's hold the date of the release.
is_recent_runsc() {
    [[ $1 =~ 20[0-9]{6} ]] && ((BASH_REMATCH[0] >= oldest_runsc))
}

installed_runsc() {
    PATH=/usr/local/sbin:/usr/local/bin:$PATH runsc --version 2>/dev/null
}

add_backports() {
    local mirror
    [[ -z $(mirror_of 'Debian Backports' "$release-backports") ]] || return 0
    mirror=$(mirror_of Debian "$release")
    if [[ -z $mirror && $(os_field ID) != debian ]]; then
        fail "$(os_field PRETTY_NAME) has no runsc from July 2024 or later. Before you run this again, $own_release"
    fi
    [[ -n $mirror ]] || fail "apt has no Debian source for $release: add one, or $own_release"
    echo "deb [signed-by=$keyring] $mirror $release-backports main" >"$backports_list"
    chmod 644 "$backports_list"
    # shellcheck disable=SC2034 # update_lists reads it
    updated=false
    update_lists
    [[ -z $(mirror_of 'Debian Backports' "$release-backports") ]] || return 0
    rm "$backports_list"
    fail "apt's mirror has no $release-backports: add a source that does, or $own_release"
}

install_runsc() {
    is_recent_runsc "$(installed_runsc)" && return
    step "Installing gVisor"
    update_lists
    if is_recent_runsc "$(LC_ALL=C apt-cache policy runsc | grep Candidate:)"; then
        apt_install runsc
    else
        add_backports
        apt_install "runsc/$release-backports"
    fi
    is_recent_runsc "$(installed_runsc)" ||
        fail "runsc is from before July 2024: remove any old one from /usr/local, or $own_release"
}
