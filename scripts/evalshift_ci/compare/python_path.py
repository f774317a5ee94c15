"""Finds the workspace's Python projects. An installed one would otherwise answer for both sides."""

import glob
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

# These lead from a folder on PATH to the files in which pip and uv note where a package came from.
_SITES = ("../lib/python*/*-packages", "../Lib/site-packages", "Lib/site-packages")


@cache
def python_projects(workspace: Path, folder: Path, search_path: str) -> list[Path]:
    """The root, the projects around `folder`, and those that the job has installed, from the root.

    `folder` starts from the root too, and `search_path` is the job's PATH.
    """
    around = (
        it
        for it in [*reversed(folder.parents), folder]
        if (workspace / it / "pyproject.toml").exists() or (workspace / it / "setup.py").exists()
    )
    installed = (
        it.relative_to(workspace) for it in _sources(search_path) if it.is_relative_to(workspace)
    )
    return list(dict.fromkeys([Path(), *around, *sorted(installed)]))


def _sources(search_path: str) -> Iterator[Path]:
    for programs in filter(os.path.isabs, search_path.split(os.pathsep)):
        for site in _SITES:
            for note in glob.glob(f"{site}/*.dist-info/direct_url.json", root_dir=programs):
                with suppress(OSError, ValueError, KeyError):
                    if "dir_info" in (source := json.loads(Path(programs, note).read_bytes())):
                        yield Path(url2pathname(urlsplit(source["url"]).path)).resolve()
