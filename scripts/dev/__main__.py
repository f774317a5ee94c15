"""Usage: python3 scripts/dev TOOL [ARGUMENT ...]

TOOL is benchmark, build_docs, cli_contract, install_cli, noise, release, self_test or
update_locks.
"""

import os
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path[0] = str(folder.parent)
    from evalshift_ci import runner

    runner.connect(os.environ)
    del sys.argv[0]
    if not sys.argv or sys.argv[0] not in {tool.stem for tool in folder.glob("[a-z]*")}:
        sys.exit(__doc__)
    runpy.run_module(f"dev.{sys.argv[0]}", run_name="__main__")
