import re
import threading

from harness.job import wait_until
from loopback.provider import by_keyword
from support.progress import PROGRESS_SECONDS


def test_output_and_progress_arrive_while_the_suite_runs(job):
    assert PROGRESS_SECONDS <= 15
    job.limits = {"support.progress.PROGRESS_SECONDS": 0.1}
    release = threading.Event()
    job.provider.script = lambda call: (
        call.prompt.endswith("7") and release.wait(),
        by_keyword(call),
    )[1]
    started = job.start()
    log = started.temporary / "stdout"
    try:
        wait_until(
            lambda: re.search(r"Progress: 14 of 16 calls done, \$0\.0148 spent", log.read_text())
        )
        assert "all is now evalshift compare" in log.read_text()
    finally:
        release.set()
    assert "Progress: 16 of 16 calls done" in started.finish().stdout
