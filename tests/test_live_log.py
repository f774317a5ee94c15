import json
import re
import subprocess
import sys
import threading

from dev.stand_ins.provider import by_keyword
from evalshift_ci.cli.asking import PROGRESS_SECONDS
from evalshift_ci.cli.run_files import Follower
from harness.job import wait_until


def test_output_and_progress_arrive_while_the_suite_runs(job):
    assert PROGRESS_SECONDS <= 15
    job.limits = {"evalshift_ci.cli.asking.PROGRESS_SECONDS": 0.1}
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
        assert "Asking openai/gpt-4o and openai/gpt-4o-mini: 16 calls" in log.read_text()
    finally:
        release.set()
    assert "Progress: 16 of 16 calls done" in started.finish().stdout


def test_lines_that_are_still_being_written_are_counted_once(tmp_path):
    (run := tmp_path / "run").mkdir()
    call = {"role": "source", "error": None, "cached": False, "cost_usd": 1, "text": "a" * 200}
    line = json.dumps(call) + "\n"
    write_in_pieces = f"""
with open("raw.jsonl", "wb", buffering=0) as file:
    for _ in range(3000):
        for start in range(0, {len(line)}, 7):
            file.write({line.encode()!r}[start : start + 7])
"""
    follower, read = Follower(tmp_path), []
    with subprocess.Popen([sys.executable, "-c", write_in_pieces], cwd=run) as writer:
        while writer.poll() is None:
            read += follower.new_calls()
    assert [*read, *follower.new_calls()] == [call] * 3000
