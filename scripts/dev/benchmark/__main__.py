"""Measures the action's calls, time and size, beside the pip recipe and promptfoo.

Everything but the package indexes is on loopback. `recipe` and `cache` need act, and `promptfoo`
needs Node. Linux only.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dev import ROOT
from dev.benchmark import commands, overhead, promptfoo, pushes, recipe, scale
from dev.benchmark.jobs import PIN, Lab
from dev.stand_ins.world import open_world

SECTIONS: dict[str, Callable[[Lab], str]] = {
    "calls": pushes.section,
    "recipe": recipe.section,
    "cache": recipe.cache_section,
    "promptfoo": promptfoo.section,
    "overhead": overhead.section,
    "scale": scale.section,
    "commands": commands.section,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 scripts/dev benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=3, help="Times are medians. Default: 3.")
    parser.add_argument(
        "--promptfoo",
        type=Path,
        metavar="FOLDER",
        help=f"Where promptfoo {promptfoo.VERSION} is installed already. Its install goes untimed.",
    )
    given = parser.parse_args()
    chosen = given.sections or list(SECTIONS)
    if set(chosen) - set(SECTIONS) or given.rounds < 1:
        parser.error(f"choose from {', '.join(SECTIONS)}, with at least one round")
    os.environ["PATH"] += f"{os.pathsep}{ROOT / '.cache' / 'programs' / 'bin'}"  # from .ci/run
    if {"recipe", "cache"} & set(chosen) and not shutil.which("act"):
        parser.error("recipe and cache need act on PATH; the other sections do not")
    if "promptfoo" in chosen and (problem := promptfoo.what_is_missing(given.promptfoo)):
        parser.error(problem)
    machine = f"Python {sys.version.split()[0]}, {os.cpu_count()} cores"
    print(f"evalshift {PIN}, {machine}, {given.rounds} round(s)\n")
    with open_world() as world, tempfile.TemporaryDirectory() as work:
        lab = Lab(world, Path(work), given.rounds, given.promptfoo)
        for name in chosen:
            started = time.monotonic()
            print(f"## {name}\n\n{SECTIONS[name](lab)}\n", flush=True)
            print(f"({name} took {time.monotonic() - started:.0f} s)", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
