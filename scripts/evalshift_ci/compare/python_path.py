"""Finds the workspace's Python code. An installed copy would otherwise answer for both sides."""

import glob
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

# These lead from a folder on PATH to the packages of a Python that is in it.
_SITES = ("../lib/python*/*-packages", "../Lib/site-packages", "Lib/site-packages")


@cache
def import_folders(workspace: Path, root: Path, folder: Path, search_path: str) -> list[Path]:
    """Under one side's `root`: its projects around `folder`, and those that the job has installed.

    `search_path` is the job's PATH.
    """
    inner = folder.relative_to(root) if folder.is_relative_to(root) else Path()
    around = (
        it
        for it in [*reversed(inner.parents), inner]
        if (workspace / it / "pyproject.toml").exists() or (workspace / it / "setup.py").exists()
    )
    installed, linked = _installed_from(workspace, search_path)
    folders = []
    for project in (root / it for it in (Path(), *around, *installed)):
        # In a package that is called src, a module such as types.py would hide Python's own.
        names = {it.stem for it in project.glob("src/*")}
        hides = "__init__" in names and not names.isdisjoint(sys.stdlib_module_names)
        folders += [project] if hides else [project, project / "src"]
    return list(dict.fromkeys([*folders, *(root / it for it in linked)]))


@cache
def _installed_from(workspace: Path, search_path: str) -> list[list[Path]]:
    """The projects and the linked folders, from the root. They are the same for both sides."""
    return [
        sorted(it.relative_to(workspace) for it in found if it.is_relative_to(workspace))
        for found in (_sources(search_path), _linked(search_path))
    ]


def _sources(search_path: str) -> Iterator[Path]:
    """pip and uv note where each package came from."""
    for note in _installed_files(search_path, "*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError):
            if "dir_info" in (source := json.loads(note.read_bytes())):
                yield Path(url2pathname(urlsplit(source["url"]).path)).resolve()


def _linked(search_path: str) -> Iterator[Path]:
    """An editable install names the folder with its code, which may have any name."""
    for note in _installed_files(search_path, "*.pth"):
        with suppress(OSError, ValueError):
            lines = note.read_text(encoding="utf-8").splitlines()
            yield from (Path(line).resolve() for line in lines if os.path.isabs(line))


def _installed_files(search_path: str, pattern: str) -> Iterator[Path]:
    for programs in filter(os.path.isabs, search_path.split(os.pathsep)):
        for site in _SITES:
            yield from (
                Path(programs, it) for it in glob.glob(f"{site}/{pattern}", root_dir=programs)
            )
