"""The `evalshift` command with nothing of the action's in it, to compare the action with.

Its start is the dear part, so one process runs many commands.
"""

import gc
import json
import os
import site
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points
from pathlib import Path

LAST_RUN = "<the last run>"


def plain_cli(environment: Path, commands: Iterable[tuple[Path, Sequence[str]]]) -> list[str]:
    """The command line that runs each list of arguments in its folder."""
    given = json.dumps(list(commands), default=os.path.abspath)
    return [sys.executable, "-I", "-S", __file__, str(environment), given]


def main(environment: str, commands: str) -> None:
    gc.disable()
    site.addsitedir(environment)
    (entry_point,) = entry_points(group="console_scripts", name="evalshift")
    for folder, arguments in json.loads(commands):
        os.chdir(folder)
        runs = sorted(Path(".evalshift", "runs").glob("*"), key=os.path.getmtime)
        sys.argv = ["evalshift", *(runs[-1].name if it == LAST_RUN else it for it in arguments)]
        try:
            entry_point.load()()
        except SystemExit as stop:
            if stop.code:
                raise


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # Freeing all that was imported would take seconds.
