"""Runs of any size for the benchmark: a real run's files, multiplied, and a CLI that plays them.

Copied into an environment, `app` takes the place of the `evalshift` entry point.
"""

import json
import os
import shutil
import sys
from pathlib import Path

RUN_VARIABLE = "LARGE_RUN"
SERVER_RUN = "00000000-0000-4000-8000-000000000000"


def multiply(run: Path, suite: Path, times: int, target: Path) -> None:
    """Writes the run and its suite to `target`, with each example `times` over."""
    shutil.copytree(run, target / run.name)
    sources = {suite: "id", run / "raw.jsonl": "example_id", run / "scores.jsonl": "example_id"}
    for source, key in sources.items():
        rows = [json.loads(line) for line in source.read_text(encoding="utf-8").splitlines()]
        folder = target if source == suite else target / run.name
        with (folder / source.name).open("w", encoding="utf-8") as file:
            for copy in range(times):
                file.writelines(json.dumps(r | {key: f"{r[key]}-{copy}"}) + "\n" for r in rows)
    report = json.loads((run / "report.json").read_bytes())
    for section in report["prompt_sections"]:
        section["example_rows"] *= times
    (target / run.name / "report.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    (target / run.name / "report.html").write_bytes((run / "report.html").read_bytes() * times)


def app() -> None:
    run = Path(os.environ[RUN_VARIABLE])
    if sys.argv[1] == "all":
        shutil.copytree(run, run.with_name("ready"), copy_function=os.link)
        os.renames(run.with_name("ready"), Path(".evalshift", "runs", run.name))
        print(f"run {run.name}")
    elif sys.argv[1] == "analyze":
        shutil.copy(run / "migration_decision.json", Path(sys.argv[-1], run.name))
    else:
        print(f"{os.environ['EVALSHIFT_HOST']}/app/acme/agent/runs/{SERVER_RUN}")
