"""Usage: python metered.py RECORD STEP

Runs a step of the helper, and writes what it used and each CLI command's span to RECORD.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def peak_megabytes() -> float:
    """`ru_maxrss` would start from the size of the process that started this one."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main(record: str, step: str) -> int:
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    import evalshift_action
    from evalshift_ci.cli.process import Cli

    run, start = Cli.run, Cli.start
    spans: list[tuple[str, float, float]] = []
    starts = []

    def metered_run(cli: Cli, arguments: Sequence[str], **options: Any) -> Any:
        # Only a `run` that names its models asks them. Others are stopped at their first call.
        name = "calls" if "--from" in arguments else arguments[0]
        began = time.monotonic()
        try:
            return run(cli, arguments, **options)
        finally:
            spans.append((name, began, time.monotonic()))

    def metered_start(cli: Cli) -> Any:
        starts.append(cli)
        return start(cli)

    Cli.run, Cli.start = metered_run, metered_start  # type: ignore[method-assign, assignment]
    code = evalshift_action.main(step, dict(os.environ))
    used = {
        "spans": spans,
        "started_cli": bool(starts),
        "cpu_seconds": time.process_time(),
        "megabytes": peak_megabytes(),
        "cli_megabytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6,
    }
    Path(record).write_text(json.dumps(used), encoding="utf-8")
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
