"""Fails if folders include each other, directly or through other folders.

python3 tools/check_includes.py FILE...    # from the root of the checkout
"""

import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

SEARCH_PATH = [Path(), Path("src"), Path("include")]  # as project_includes in Makefile.am

# For each folder, the other folders that it includes, each with a line that does so.
Includes = dict[Path, dict[Path, str]]


def included_by(source: Path) -> Iterator[Path]:
    for name in re.findall(r'(?m)^\s*#\s*include\s+"(.+?)"', source.read_text()):
        candidates = (folder / name for folder in [source.parent, *SEARCH_PATH])
        if header := next((path for path in candidates if path.exists()), None):
            yield Path(os.path.normpath(header))


def includes_between_folders(sources: list[Path]) -> Includes:
    includes: Includes = defaultdict(dict)
    for source in sources:
        for header in included_by(source):
            if header.parent != source.parent:
                includes[source.parent].setdefault(header.parent, f"{source} includes {header}")
    return includes


def main() -> None:
    includes = includes_between_folders([Path(name) for name in sys.argv[1:]])
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        cycle = reversed(error.args[1])  # graphlib lists each folder before one that includes it
        lines = [includes[folder][included] for folder, included in pairwise(cycle)]
        sys.exit("\n  ".join(["these folders include each other:", *lines]))


if __name__ == "__main__":
    main()
