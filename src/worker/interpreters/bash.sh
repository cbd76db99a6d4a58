# shellcheck shell=bash disable=SC2064,SC2317
# The loop of a bash context. guest/contexts.h has its requests. Cells are sourced at the top level,
# and share every name with this file, so its own all start with __gb. Bash reads a script as it
# goes, and a later script takes this file's place, so all of it is one command.
{
    exec {__gb_control}<&0 </dev/null
    __gb_cell=${0%/*}/cell
    __gb_stopped='' __gb_running=''
    BASH_ARGV0=bash
    shopt -s expand_aliases

    # In the C locale, read counts bytes.
    __gb_read() {
        local LC_ALL=C size
        IFS= builtin read -r -u "$__gb_control" -N 8 size || builtin exit
        __gb_field=''
        ((16#$size == 0)) || IFS= builtin read -r -u "$__gb_control" -N $((16#$size)) __gb_field
    }

    __gb_next_cell() {
        while __gb_read && [[ $__gb_field ]]; do
            if [[ $__gb_field == *=* ]]; then
                builtin export -- "${__gb_field?}"
            else
                builtin unset -v -- "$__gb_field"
            fi
        done
        __gb_read
        builtin printf '%s\n' "$__gb_field" >|"$__gb_cell"
    }

    # Ends the cell with a status, and keeps the shell. With extdebug, a DEBUG trap that gives 2
    # returns from the function or file at hand, and this one does so until the top is reached.
    __gb_stop() {
        if [[ $__gb_running && ! $__gb_stopped ]] && ((BASH_SUBSHELL == 0)); then
            __gb_stopped=$1
            builtin set +e
            builtin shopt -s extdebug
            builtin trap '{ __gb_unwind; } 2>/dev/null' DEBUG
        fi
    }

    __gb_unwind() {
        [[ ${FUNCNAME[1]-} == __gb_* || " ${FUNCNAME[*]} " != *" source "* ]] || return 2
    }

    __gb_fail() {
        [[ $- != *e* ]] || __gb_stop "$1"
    }

    while :; do
        __gb_next_cell
        __gb_status=$?
        builtin set -E
        builtin trap '{ __gb_stop 130; } 2>/dev/null' INT
        builtin trap '{ __gb_fail $?; } 2>/dev/null' ERR
        if ((__gb_status == 0)); then
            __gb_running=yes
            # A break or a continue that has no loop of the cell's ends this one.
            # shellcheck disable=SC2043
            for __gb_field in once; do
                # shellcheck source=/dev/null
                builtin source "$__gb_cell"
                { __gb_status=$? __gb_running='' && builtin set +ex; } 2>/dev/null
            done {__gb_control}<&-
            __gb_running=''
        fi
        if [[ $__gb_stopped ]]; then
            builtin trap - DEBUG
            builtin shopt -u extdebug
            __gb_status=$__gb_stopped __gb_stopped=''
        fi
        builtin printf -v __gb_field '\\x00\\x%02x' "$__gb_status"
        builtin printf '%b' "$__gb_field" >&"$__gb_control"
    done
    exit
}
