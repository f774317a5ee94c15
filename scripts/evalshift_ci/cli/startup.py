"""Imports the CLI."""

import gc
import site
from collections.abc import Callable
from importlib.metadata import entry_points


def load_cli(environment: str) -> Callable[[], object]:
    site.addsitedir(environment)
    # The import makes a million lasting objects; collecting among them is a third of its time.
    gc.disable()
    (entry_point,) = entry_points(group="console_scripts", name="evalshift")
    cli: Callable[[], object] = entry_point.load()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    return cli
