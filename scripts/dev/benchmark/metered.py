"""Usage: python metered.py RECORD STEP

Runs a step of the helper, and writes its peak memory and the CLI's to RECORD, in megabytes.
"""

import json
import os
import resource
import sys
from pathlib import Path


def main(record: str, step: str) -> int:
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    import evalshift_action

    code = evalshift_action.main(step, dict(os.environ))
    # For this process, `ru_maxrss` would start from the size of the one that started it.
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    own = int(status.partition("VmHWM:")[2].split()[0])
    peaks = own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    Path(record).write_text(json.dumps([peak * 1024 / 1e6 for peak in peaks]), encoding="utf-8")
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
