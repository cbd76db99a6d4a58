# shellcheck shell=bash
# Unpacks a bash script from the start of stdin, and runs it.
set -e
directory=$1 stdin=$2 module_size=$3 script_size=$4 program_size=$5
# The caller's PATH need not lead to the programs below.
given_path=$PATH PATH=$PATH:/usr/bin:/bin

# In the C locale, read counts bytes. It takes no more than it is asked for.
unpack() {
    local LC_ALL=C text
    IFS= read -r -N "$2" text
    printf %s "$text" >"$directory/$1"
}

# Another user of a run with root may have come first.
[[ ! -e $directory || -O $directory ]] || directory+=-$EUID
[[ -d $directory ]] || mkdir "$directory"
unpack glovebox_bridge.py "$module_size"
unpack script.sh "$script_size"
# An earlier script's copy may still be running, and then cannot be written.
program=$directory/glovebox-call
if [[ -x $program ]]; then program=/dev/null; fi
dd of="$program" bs="$program_size" count=1 iflag=fullblock status=none
[[ $program == /dev/null ]] || chmod +x "$program"
if [[ $stdin == none ]]; then exec </dev/null; fi
hash bash
shell=${BASH_CMDS[bash]}
export PATH=$given_path:$directory PYTHONPATH=$directory${PYTHONPATH:+:$PYTHONPATH}
exec -a bash "$shell" "$directory/script.sh"
