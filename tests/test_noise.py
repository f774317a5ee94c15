"""The tool that measures the gate's error rates, on outcomes that leave nothing to chance."""

import subprocess
import sys

from dev import ROOT

TRIALS = """
def unchanged(size, rng):
    return [1] * size, [1] * size

def swapped(size, rng):
    return [1] * size, [0] + [1] * (size - 1)
"""


def test_the_table(tmp_path):
    (tmp_path / "trials.py").write_text(TRIALS)
    options = ["--trials", "2", "--examples", "6", "--examples", "20"]
    command = [sys.executable, ROOT / "scripts/dev", "noise", tmp_path, "many", "swapped", *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    red, _, added_calls, truly_fell = printed.split("in percent")[1:]
    assert "| `unchanged`, 3 checks, 2 prompts, 5 tags | 0.0 | 0.0 |" in red
    assert "| `swapped` | 100.0 | 0.0 |" in red
    assert "| `swapped` | 116.7 | 0.0 |" in added_calls
    assert "| `swapped` | 100.0 |  |" in truly_fell
