import re
import subprocess
import sys
from pathlib import Path

from dev import ROOT


def test_the_demo_catches_the_regression_and_the_readme_shows_its_comment(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "demo.py"]
    done = subprocess.run(demo, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Both models here are a script")
    assert "worse than the base: pass rate 100% → 0%; 40 of 40 examples broke" in done.stdout
    assert re.findall(r"(?m)^\s*::.*", done.stdout + done.stderr) == []
    assert "<html" in Path(done.stdout.split("Full report: ")[1].strip()).read_text()

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (sample,) = re.findall(r"(?s)<!-- begin sample -->\n(.+?)<!-- end -->", readme)
    for line in sample.splitlines():
        assert line.lstrip("># ") in done.stdout
