"""Pull requests to a small application, and ways to see what it was made to do."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from dev.stand_ins.projects import write_project
from harness.reading import unfolded_lines

ROWS = [{"id": f"q{n}", "inputs": {"q": f"question {n}"}, "expected": "good"} for n in range(6)]
# Each run leaves a line with its folder and its input.
NOTED = 'given=$(cat); printf "%s\\t%s\\n" "$PWD" "$given" >> "$NOTES/runs"; '
ASK = NOTED + "source ./app.sh"
GOOD, BAD = {"app.sh": "echo good"}, {"app.sh": "echo bad"}
REFACTORED = {"app.sh": "printf good"}
ALL_BROKE = (
    1,
    "fail",
    "worse than the base: pass rate 100% → 0%; 6 of 6 examples broke; at most 5% may; "
    "worse: q0, q1, q2 and 3 more",
)
NONE_BROKE = (
    0,
    "pass",
    "within the limits against the base: pass rate 100% → 100%; 0 of 6 examples got worse, "
    "0 better",
)


def wrong_on(example, instead="echo bad"):
    return {"app.sh": f"case $given in *'\"{example}\"'*) {instead};; *) echo good;; esac"}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n", encoding="utf-8")
        (folder / name).chmod(0o755)


def has_ended(process_id):
    """Waits a while for that. A process that nobody has waited for stays listed, as Z."""
    asked = ["ps", "-o", "stat=", "-p", str(int(process_id))]
    for _ in range(200):
        if subprocess.run(asked, capture_output=True).stdout.strip()[:1] in (b"", b"Z"):
            return True
        time.sleep(0.05)
    return False


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


class App:
    """Its config names no model, and its jobs have no provider's key."""

    def __init__(self, pull):
        self.pull, self.job = pull, pull.job
        self.notes = self.job.folder / "notes"
        self.notes.mkdir()
        self.variables = {"NOTES": str(self.notes), "OPENAI_API_KEY": ""}

    def write(self, files, rows=ROWS, folder="", config=None, **entry):
        shutil.rmtree(self.job.workspace)
        prompts = [{"id": "agent", "command": ASK, **entry}]
        unused = dict.fromkeys(["project", "defaults", "evaluators", "migration_policy"])
        config = unused | {"prompts": prompts} | (config or {})
        write_project(self.job.workspace / folder, rows, **config)
        write_files(self.job.workspace, files)

    def base(self, files, **more):
        self.write(files, **more)
        self.pull.set_base()

    def push(self, files, **more):
        self.write(files, **more)
        self.pull.push()

    def edit(self, before, after, **shared):
        self.base(before, **shared)
        self.push(after, **shared)

    def start(self, env=None, **inputs):
        (self.notes / "runs").write_text("")
        event = self.job.world.pull_request()
        event["pull_request"]["base"]["sha"] = self.pull.base
        env = {"GITHUB_SHA": self.pull.merge, **self.variables, **(env or {})}
        return self.job.start(env=env, **{"hosted": "false", "event": event} | inputs)

    def run(self, **options):
        return self.start(**options).finish()

    def noted(self, name):
        path = self.notes / name
        return path.read_text(encoding="utf-8").splitlines() if path.exists() else []

    @property
    def shown(self):
        """The comment, as it reads before anything is unfolded."""
        return "\n".join(unfolded_lines(self.job.comment))

    @property
    def runs(self):
        """The folder and the input of each run in the last job."""
        lines = (line.split("\t") for line in self.noted("runs"))
        return [(Path(folder), json.loads(given)) for folder, given in lines]

    @property
    def asked(self):
        """How often the base ran in the last job, and how often the pull request."""
        workspace = self.job.workspace.resolve()
        own = sum(folder.is_relative_to(workspace) for folder, _ in self.runs)
        return len(self.runs) - own, own


def judged(outcome):
    """The exit status, the verdict and its reason."""
    (result,) = outcome.results
    return outcome.code, result["verdict"], result["reason"]
