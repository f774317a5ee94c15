"""Runs the action on a support agent's suite, with no account and no key.

The helper and the CLI are real. The two models are a script on loopback, whose target gets
refunds wrong, and GitHub is a stand-in. Exits 0 when the gate catches the regression.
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

from dev.stand_ins.provider import TARGET, Call, completion
from dev.stand_ins.server import Reply
from dev.stand_ins.world import HELPER, open_world, read_outputs

PROJECT = ROOT / "examples" / "support-agent"
WORK = ROOT / ".cache" / "demo"
SUITE = [json.loads(line) for line in (PROJECT / "golden.jsonl").read_text("utf-8").splitlines()]
REGRESSED = {
    "refunds-01": "Sorry to hear that! Unfortunately all sales are final.",
    "refunds-03": "Of course! You can return anything at any time for a full refund.",
    "refunds-04": "Please take this up with your bank.",
    "refunds-07": "Sure, just pop it back in the post and we will refund you.",
}


def scripted_model(call: Call) -> Reply:
    example = next(row for row in SUITE if row["inputs"]["message"] in call.prompt)
    wrong_answer = REGRESSED.get(example["id"]) if call.model == TARGET else None
    return completion(wrong_answer or example["expected"]["answer"])


def run_demo() -> tuple[str, dict[str, str]]:
    """The comment and the step's outputs. The helper's log goes to stderr."""
    workspace = WORK / "workspace"
    shutil.rmtree(workspace, ignore_errors=True)
    shutil.copytree(PROJECT, workspace)
    with open_world() as world:
        world.provider.script = scripted_model
        environment = world.job_environment(WORK, {"hosted": "false", "token": ""})
        command = [sys.executable, str(HELPER)]
        subprocess.run(command, cwd=workspace, env=environment, stdout=sys.stderr, check=False)
        comment = "".join(comment["body"] for comment in world.github.comments)
    return re.sub(r"(?m)^<!--.*-->\n+", "", comment).strip(), read_outputs(WORK / "outputs")


def main() -> int:
    print("Both models here are a script on loopback. No real model is called.\n", flush=True)
    comment, outputs = run_demo()
    print(f"\nThe pull request would get this comment:\n\n{comment}\n")
    if outputs.get("verdict") != "fail":
        print("The demo went wrong: the gate should have failed. See the log above.")
        return 1
    print(f"The gate caught the regression. Full report: {outputs['report_path']}")
    return 0


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.exit(main())
