"""Sets the stage for ci.yml's self-test: two projects, and a scripted model that outlives the step.

Usage: python3 scripts/dev self_test DIRECTORY

It writes DIRECTORY/passing and DIRECTORY/failing, and outputs the model's `api-base` and `pid`.
"""

import subprocess
import sys
import time
from pathlib import Path

from dev.stand_ins import projects
from dev.stand_ins.provider import Provider
from evalshift_ci import runner

SERVE = "--serve"
# The runner ends it with the job. This is for a machine where nothing does.
LIFETIME_SECONDS = 30 * 60


def serve() -> None:
    with Provider() as provider:
        print(provider.url, flush=True)
        time.sleep(LIFETIME_SECONDS)


def start(directory: Path) -> None:
    projects.write_project(directory / "passing", projects.examples(8))
    projects.write_project(directory / "failing", projects.examples(8, "SHORT"))
    log = directory / "model.log"
    # None of the step's own streams, which the runner would wait on.
    with log.open("wb") as errors:
        model = subprocess.Popen(
            [sys.executable, Path(__file__).parent, "self_test", SERVE],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
    assert model.stdout
    url = model.stdout.readline().strip()
    if not url:
        sys.exit(f"error: the scripted model did not start:\n{log.read_text(errors='replace')}")
    runner.set_outputs({"api-base": f"{url}/v1", "pid": str(model.pid)})
    runner.log(f"The scripted model is process {model.pid}, at {url}/v1")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] == SERVE:
        serve()
    else:
        start(Path(sys.argv[1]))
