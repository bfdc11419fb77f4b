#!/bin/sh
# Prints the man page, from a program's own help.
#
#   install/make-man.sh build/moe-sched
set -eu
program=$1

cat <<END
.TH MOE-SCHED 1 "" "$("$program" --version)"
.SH NAME
moe-sched \\- run mixture-of-experts language models as task graphs
.SH SYNOPSIS
.B moe-sched
.I command
.RI [ options ]
.SH DESCRIPTION
moe-sched runs GGUF models on the CPU, on GPUs and under mpirun.
A YAML graph describes the layer, and StarPU schedules its stages.
The GPU code has run on one kind of card, an H100, and ranks only on one machine.
With no model it runs a small one of its own.
.SH COMMANDS
END
"$program" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p' |
    sed 's/^graph$/& check\n& dot\n& ops/' | while read -r command; do
    echo ".SS $command"
    # shellcheck disable=SC2086 # a command may be two words
    "$program" $command --help </dev/null | sed -E '
        s/\\/\\e/g
        s/^usage: (.*)/.B \1/
        s/^$/.PP/
        s/^ +((-., )?--[^ ]+( [^ ]+)?) +(.*)/.TP\n.B \1\n\\\&\4/
        s/-/\\-/g'
done
cat <<'END'
.SH EXAMPLES
.nf
moe\-sched run \-m model.gguf \-p "Why is the sky blue?"
moe\-sched chat \-m model.gguf
moe\-sched serve \-m model.gguf \-\-port 8080
moe\-sched bench \-m model.gguf \-\-profile
.fi
.SH EXIT STATUS
0 for success, 1 for a failure, and 2 for wrong usage.
.SH SEE ALSO
The manual is in
.I share/doc/moe-sched
under the installation's prefix;
.I doc/cli.md
lists the environment variables.
END
