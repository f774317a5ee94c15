"""Usage: python3 scripts/dev install_cli DIRECTORY [VERSION [EXTRA_PACKAGE ...]]

Builds the CLI's environment as a job does, in a new folder.
"""

import os
import sys
from pathlib import Path

from evalshift_ci import runner
from evalshift_ci.cli import install
from evalshift_ci.cli.uv import pinned_cli_version
from evalshift_ci.errors import ActionError


def main(directory: str, version: str = "", *extras: str) -> int:
    version = version or pinned_cli_version()
    if os.path.exists(directory) and os.listdir(directory):
        print(f"error: {directory} is not empty; name a new folder", file=sys.stderr)
        return 1
    try:
        install.check_python(version, is_local=True)
        install.install(Path(directory), version, os.environ, extras)
    except ActionError as error:
        runner.log(f"error: {error.explanation}")
        return 1
    with install.finishing(Path(directory), version, extras):
        runner.log("Compiling")
    install.remove_uv(Path(directory))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
