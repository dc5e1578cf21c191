# shellcheck shell=bash
# What the rigs in this directory share. Sourced, not run.
set -euo pipefail
umask 022
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

self=$(readlink -f "$0")
machine=${self%/*}/machine

die() {
    echo "${self##*/}: $*" >&2
    exit 1
}

# Prints the comment at the top of the calling script.
usage() {
    sed -n '2,/^$/s/^# \?//p' "$self" >&2
    exit 2
}

need_root() { ((EUID == 0)) || die "must be run as root"; }

# use_dir DIR: sets $dir, the directory that names a machine.
use_dir() {
    [[ ${1-} ]] || usage
    dir=$(readlink -m "$1")
    # It is written, unquoted, into several schedulers' configuration files.
    [[ $dir =~ ^[[:alnum:]/._-]+$ ]] || die "$dir: DIR may hold only letters, digits and / . _ -"
}

# wait_for WHAT COMMAND...: retries COMMAND for up to 90 seconds.
wait_for() {
    local what=$1 deadline=$((SECONDS + 90))
    shift
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || die "timed out waiting for $what; the logs are under $dir"
        sleep 0.1
    done
}

apt_get() {
    DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=600 \
        -o APT::Sandbox::User=root "$@" >&2
}

# DPkg::Lock::Timeout does not cover the lock on the package lists.
apt_update() {
    [[ ${lists_are_fresh-} ]] && return
    apt_get update || { sleep 15 && apt_get update; }
    lists_are_fresh=yes
}

# install_missing PACKAGE...: leaves those that are there as they are.
install_missing() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    apt_update
    apt_get install --no-install-recommends "${missing[@]}"
}

# fill_once CACHE FUNCTION: runs FUNCTION in CACHE unless it has succeeded there before.
fill_once() {
    [[ -e $1/.complete ]] && return
    mkdir -p "$1"
    (
        flock 9
        [[ -e $1/.complete ]] && exit
        cd "$1"
        "$2"
        touch .complete
    ) 9>"$1/.lock"
}

# unpack DIRECTORY DEB...: no maintainer script runs, so no service starts and no account is made.
unpack() {
    local deb
    for deb in "${@:2}"; do
        [[ ! -e $deb ]] || dpkg-deb -x "$deb" "$1"
    done
}

inside() { "$machine" run "$dir" "$@"; }

# A scheduler joins the machine in $dir, or else gets a new one, which goes if it fails to start.
# The caller clears the EXIT trap once the scheduler is up.
join_or_boot() {
    "$machine" is-up "$dir" && return
    "$machine" up "$dir"
    trap '"$machine" down "$dir"' EXIT
}

# daemon LOG COMMAND...: call it inside the machine. Jobs inherit a daemon's environment, so it
# starts with next to none.
daemon() {
    (cd / && setsid --fork env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "${@:2}" </dev/null &>>"$1")
}
