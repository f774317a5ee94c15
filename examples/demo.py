"""Runs the action on a pull request that deletes one line of a prompt. No account, no key.

The helper and the CLI are real. The models are a script on loopback, which cites a help article
only when the prompt asks for one, and GitHub is a stand-in. Exits 0 when the gate catches it.
"""

import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "scripts"))

from dev.stand_ins.provider import Call, completion
from dev.stand_ins.server import Reply
from dev.stand_ins.world import HELPER, open_world, read_outputs

PROJECT = ROOT / "examples" / "support-agent"
WORK = ROOT / ".cache" / "demo"
SUITE = [json.loads(line) for line in (PROJECT / "golden.jsonl").read_text("utf-8").splitlines()]
ANSWERS = json.loads((PROJECT / "scripted-answers.json").read_text("utf-8"))
DELETED = "End with the help article that applies, as in [HELP-12]."


def scripted_model(call: Call) -> Reply:
    example = next(row for row in SUITE if row["inputs"]["message"] in call.prompt)
    answer = ANSWERS[example["id"]]
    return completion(answer if DELETED in call.prompt else answer.partition(" [HELP")[0])


def run_helper(workspace: Path, environment: dict[str, str]) -> None:
    """Its log goes to stderr, without the lines that are meant for GitHub's runner."""
    with subprocess.Popen(
        [sys.executable, HELPER],
        cwd=workspace,
        env=environment,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as helper:
        for line in helper.stdout or ():
            if not line.startswith("::"):
                print(line, end="", file=sys.stderr)


def run_demo() -> tuple[str, dict[str, str]]:
    """The comment and the step's outputs."""
    workspace = WORK / "workspace"
    shutil.rmtree(workspace, ignore_errors=True)
    shutil.copytree(PROJECT, workspace)
    config = workspace / "evalshift.yaml"
    config.write_text(config.read_text("utf-8").replace(f"      {DELETED}\n", ""), "utf-8")
    with open_world() as world:
        world.github.base = PROJECT
        world.provider.script = scripted_model
        environment = world.job_environment(WORK, {"hosted": "false", "token": "", "cache": "true"})
        run_helper(workspace, environment)
        comment = "".join(comment["body"] for comment in world.github.comments)
    return re.sub(r"(?m)^<!--.*-->\n+", "", comment).strip(), read_outputs(WORK / "outputs")


def main() -> int:
    print("Both models here are a script on loopback. No real model is called.\n", flush=True)
    comment, outputs = run_demo()
    unfolded = re.sub(r"(?s)(</summary>).*</details>", r"\1…</details>", comment)
    print(f"\nThe pull request would get this comment:\n\n{unfolded}\n")
    if outputs.get("verdict") != "fail":
        print(f"The demo went wrong: the gate should have failed. It gave {outputs.get('results')}")
        return 1
    print(f"The gate caught the regression. Full report: {outputs['report_path']}")
    return 0


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.exit(main())
