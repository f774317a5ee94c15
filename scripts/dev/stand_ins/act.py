"""Runs workflows under act, with local stand-ins for the nested actions and no Docker."""

import itertools
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dev import ROOT
from dev.stand_ins import github, hosted
from dev.stand_ins.world import World, machine_environment

STAND_INS = Path(__file__).with_name("actions")
ACTION = "evalshift/evalshift-action@v0"
CHECKOUT = "actions/checkout@v7"
_RUN_IDS = itertools.count(100)


def copy_action(target: Path) -> Path:
    """act copies the action's whole folder, so it gets one without this checkout's caches."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "scripts", target / "scripts", ignore=ignore)
    shutil.copy(ROOT / "action.yml", target)
    return target


def workflow(steps: Sequence[Mapping[str, object]], **job: object) -> str:
    steps = [{"uses": CHECKOUT}, *steps]
    jobs = {"evalshift": {"runs-on": "ubuntu-latest", "steps": steps, **job}}
    return json.dumps({"name": "evals", "on": ["push", "pull_request"], "jobs": jobs})


@dataclass(frozen=True)
class Act:
    """`folder` holds the Actions cache; every job gets a new workspace and temporary folder."""

    world: World
    action: Path
    project: Path
    folder: Path

    @property
    def cache(self) -> Path:
        return self.folder / "actions-cache"

    def step(self, **inputs: str) -> dict[str, object]:
        given = {"token": "${{ secrets.EVALSHIFT_TOKEN }}", "host": self.world.hosted.url}
        given["cache"] = "true"  # the provider is on loopback, where `auto` would not replay
        named = {name.replace("_", "-"): value for name, value in inputs.items()}
        return {"id": "gate", "uses": ACTION, "with": given | named}

    def command(self, text: str, event_name: str = "pull_request", **variables: str) -> list[str]:
        event = self.world.pull_request()
        if self.world.github.base == Path():
            self.world.github.base = self.project
        if event_name == "push":
            head = self.world.github.head
            event = {"ref": "refs/heads/main", "after": head, "repository": event["repository"]}
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "workflow.yml").write_text(text, encoding="utf-8")
        (self.folder / "event.json").write_text(json.dumps(event), encoding="utf-8")
        environment = {
            **self.world.endpoints(),
            "GITHUB_REPOSITORY": github.REPOSITORY,
            "GITHUB_RUN_ID": str(next(_RUN_IDS)),
            "SHA_REF": self.world.github.head,
            "STAND_IN_PROJECT": str(self.project),
            "STAND_IN_PYTHON": sys.executable,
            "STAND_IN_CACHE": str(self.cache),
            **variables,
        }
        secrets = {"GITHUB_TOKEN": github.TOKEN, "EVALSHIFT_TOKEN": hosted.TOKEN}
        secrets["OPENAI_API_KEY"] = environment["OPENAI_API_KEY"]
        command = ["act", event_name, "-C", str(self.folder), "-W", "workflow.yml"]
        command += ["-e", "event.json", "-P", "ubuntu-latest=-self-hosted"]
        command += ["--action-offline-mode", "--no-cache-server", "--no-skip-checkout"]
        command += ["--container-daemon-socket", "-", "--artifact-server-addr", "127.0.0.1"]
        command += ["--action-cache-path", str(self.folder / "act")]
        command += [f"--env={name}={value}" for name, value in environment.items()]
        command += [f"--secret={name}={value}" for name, value in secrets.items()]
        return command + [f"--local-repository={ref}={path}" for ref, path in self._actions()]

    def _actions(self) -> list[tuple[str, Path]]:
        manifest = (self.action / "action.yml").read_text(encoding="utf-8")
        nested = set(re.findall(r"uses: actions/([\w-]+)\S*@(\w+)", manifest))
        stand_ins = [(f"actions/{name}@{ref}", STAND_INS / name) for name, ref in nested]
        return [(ACTION, self.action), (CHECKOUT, STAND_INS / "checkout"), *stand_ins]

    def environment(self) -> dict[str, str]:
        return machine_environment() | {"ACT_DISABLE_VERSION_CHECK": "1"}

    def run(
        self, text: str, event_name: str = "pull_request", **variables: str
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(text, event_name, **variables),
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            check=False,
        )
