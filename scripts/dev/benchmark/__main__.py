"""Measures the action's calls, time and size, beside the pip recipe and promptfoo.

Everything but the package indexes is on loopback. `recipe` needs act, and `promptfoo` needs Node.
Linux only.
"""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dev import ROOT
from dev.benchmark import local, promptfoo, pushes, recipe, scale, slow_models
from dev.benchmark.jobs import PIN, Lab
from dev.stand_ins.native_provider import NativeProvider
from dev.stand_ins.provider import by_keyword
from dev.stand_ins.world import open_world

SECTIONS: dict[str, Callable[[Lab], str]] = {
    "calls": pushes.section,
    "models": slow_models.section,
    "local": local.section,
    "recipe": recipe.section,
    "promptfoo": promptfoo.section,
    "scale": scale.section,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 scripts/dev benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=3, help="Times are medians. Default: 3.")
    parser.add_argument("--seed", type=int, help="Repeats a run's suites. Default: new ones.")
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
    if "recipe" in chosen and not shutil.which("act"):
        parser.error("recipe needs act on PATH; the other sections do not")
    if "promptfoo" in chosen and (problem := promptfoo.what_is_missing(given.promptfoo)):
        parser.error(problem)
    machine = f"Python {sys.version.split()[0]}, {os.cpu_count()} cores"
    seed = random.randrange(10**6) if given.seed is None else given.seed
    print(f"evalshift {PIN}, {machine}, {given.rounds} round(s), seed {seed}\n")
    with open_world() as world, NativeProvider() as provider, tempfile.TemporaryDirectory() as work:
        world = replace(world, provider=provider)
        lab = Lab(world, Path(work), given.rounds, given.promptfoo, random.Random())
        for name in chosen:
            lab.chance.seed(seed)
            provider.script = by_keyword
            started = time.monotonic()
            print(f"## {name}\n\n{SECTIONS[name](lab)}\n", flush=True)
            print(f"({name} took {time.monotonic() - started:.0f} s)", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
