"""Lists a program's flags and the fields of its JSON, for later releases to be held to.

python3 tests/released/record.py RELEASE/build/moe-sched tests/released/COMMIT
"""

import json
import re
import subprocess
import sys
from pathlib import Path

TEXT = Path(__file__).resolve().parents[2] / "LICENSE"


def json_commands(release):
    return {
        "run": ["run", "-n", "3", "--profile"],
        "bench": ["bench", "-p", "4", "-n", "2", "-r", "2", "--profile"],
        "bench --schedules": ["bench", "--schedules", "-p", "3", "-n", "2", "-r", "1"],
        "perplexity": ["perplexity", "-f", TEXT, "-c", "32", "--chunks", "1", "--profile"],
        "graph ops": ["graph", "ops"],
        "replay": ["replay", release / "routing.csv"],
    }


def output(program, *arguments):
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout


def flags(program):
    """Each as its help spells it, such as "run -n, --max-tokens N"."""
    commands = re.findall(r"(?m)^  (\w+)  ", output(program, "--help"))
    commands += ["graph check", "graph ops", "graph dot"]
    pattern = r"(?m)^ +((?:-\w, )?--[\w-]+(?: \S+)?)"
    return {
        f"{command} {flag}"
        for command in commands
        for flag in re.findall(pattern, output(program, *command.split(), "--help"))
    }


def leaves(value, path):
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {leaf for item in value for leaf in leaves(item, f"{path}[]")}
    return set() if value is None else {f"{path}: {type(value).__name__}"}


def fields(program, release):
    """Each with its type, such as "run .timings.decode.tokens: int"."""
    return {
        leaf
        for name, command in json_commands(release).items()
        for leaf in leaves(json.loads(output(program, *command, "--json")), f"{name} ")
    }


if __name__ == "__main__":
    program, release = sys.argv[1], Path(sys.argv[2])
    for name, lines in (("flags", flags(program)), ("fields", fields(program, release))):
        (release / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
