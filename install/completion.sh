# Completion for bash. The commands and options come from the program's own help.
# shellcheck shell=bash

# _moe_sched_installed PROGRAM FOLDER: the names of the files that were installed with it.
_moe_sched_installed() {
    local path
    path=$(realpath -- "$(type -P -- "$1")" 2>/dev/null)
    command ls -- "${path%/*}/../share/moe-sched/$2" 2>/dev/null
}

_moe_sched() {
    local word=${COMP_WORDS[COMP_CWORD]} program=${1/#\~\//$HOME/} command=("${COMP_WORDS[1]}") choices=
    [ "${command[0]}" = graph ] && command+=("${COMP_WORDS[2]}")
    case $COMP_CWORD:${COMP_WORDS[COMP_CWORD - 1]}:$word in
    1:*) choices=$("$program" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p') ;;
    2:graph:*) choices='check dot ops' ;;
    *:--device:*) choices='auto cpu cuda' ;;
    *:--routing:*) choices='auto device host dense' ;;
    *:--speculate:*) choices='auto off ngram mtp' ;;
    *:--kv-type:*) choices='f16 q8_0' ;;
    *:--overlap:* | *:--fuse:*) choices='on off' ;;
    *:--expert-cache:*) choices='auto on off' ;;
    *:--sched:*) choices='lws eager prio dmdas offload' ;;
    *:--shape:*) choices=$(_moe_sched_installed "$program" data/shapes | sed 's/\.yaml$//') ;;
    *:--graph:?*) compgen -G "$word*" >/dev/null || choices=$(_moe_sched_installed "$program" graphs) ;;
    *:*:-*) choices=$("$program" "${command[@]}" --help 2>/dev/null | grep -o -e '--[a-z][a-z-]*') ;;
    *) return ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word" | sort -u)
}
complete -o default -F _moe_sched moe-sched
