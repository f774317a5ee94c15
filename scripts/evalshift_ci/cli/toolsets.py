"""Toolset sidecars beside a config in a subfolder, where the CLI does not look by itself."""

import shutil
from pathlib import Path


def _other_folder(config: str) -> Path | None:
    folder = Path(config).parent / ".evalshift" / "toolsets"
    return folder if folder.is_dir() and folder.parents[1].resolve() != Path.cwd() else None


def gather_toolsets(config: str, usual: Path, gathered: Path) -> Path | None:
    """An EVALSHIFT_DIR with the sidecars of both places. Named by hash, they cannot clash."""
    if not (other := _other_folder(config)):
        return None
    for folder in filter(Path.is_dir, (usual / "toolsets", other)):
        target = gathered / "toolsets"
        shutil.copytree(folder, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return gathered
