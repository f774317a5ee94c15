import re
import threading

from dev.stand_ins.provider import by_keyword
from evalshift_ci.runner import PROGRESS_SECONDS
from harness.job import wait_until


def test_progress_arrives_while_the_suite_runs(job):
    assert PROGRESS_SECONDS <= 15
    job.limits = {"evalshift_ci.runner.PROGRESS_SECONDS": 0}
    release = threading.Event()

    def hold_the_last(call):
        if call.prompt.endswith("4"):
            release.wait()
        return by_keyword(call)

    job.provider.script = hold_the_last
    started = job.start()
    log = started.temporary / "stdout"
    try:
        wait_until(lambda: re.search(r"Asking: 4 of 5 done, \$0\.0085 spent", log.read_text()))
    finally:
        release.set()
    assert "Asking: 5 of 5 done, $0.0106 spent" in started.finish().stdout
