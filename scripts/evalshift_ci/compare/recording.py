"""Writes a run as the CLI's own files, and has the CLI analyse it and report on it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from evalshift_ci.cli import run_files
from evalshift_ci.cli.process import Cli
from evalshift_ci.compare.cli_checks import Cell, as_calls
from evalshift_ci.compare.counting import Run, fair_scores
from evalshift_ci.compare.scoring import Scored
from evalshift_ci.compare.store import Store
from evalshift_ci.digest import digest
from evalshift_ci.fields import Fields
from evalshift_ci.project.checks import model_of
from evalshift_ci.project.project import Project
from evalshift_ci.redaction import scrub_directory
from evalshift_ci.remote.hosted import own_decision
from evalshift_ci.results import Decision, Purpose
from evalshift_ci.scores import WHOLE_ANSWER, Score

INSIGHTS_SECONDS = 300.0


@dataclass(frozen=True)
class Recorder:
    cli: Cli
    project: Project
    folder: Path
    store: Store
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat())

    def write(self, run: Run, is_whole: bool = False) -> Path:
        """A whole run is what the plain CLI would have made, and can be pushed."""
        config, suite = self.project.config, self.project.suite
        # The CLI spells a wired suite's path from the config's real folder.
        wired = config.folder.resolve() / config.suites[suite.name].raw("path")
        scored = run.scored
        if run.purpose is Purpose.CHANGE and not is_whole:
            scored = [replace(it, cells=list(_as_counted(it))) for it in scored]
        return self._write(run, scored, str(wired) if suite.name else suite.path, is_whole)

    def analyse(self, directory: Path, policy: Mapping[str, object] | None) -> Decision | None:
        decision = self.cli.call("analyse", folder=str(directory), policy=policy)
        return own_decision(Fields(decision)) if decision else None

    def judge_alone(
        self, run: Run, scored: Sequence[Scored], policy: Mapping[str, object], is_timed: bool
    ) -> Decision:
        """The CLI's verdict on some of a run's pairs as one slice, with or without their costs."""
        # An evaluator that measured one thing has no gap because it had no other to measure.
        busy = {cell["evaluator_name"] for it in scored for cell in it.cells if cell["record"]}
        kept = [
            replace(
                it, cells=[c for c in it.cells if c["record"] or c["evaluator_name"] not in busy]
            )
            for it in scored
        ]
        directory = self._write(run, kept, "", is_whole=True)
        if not is_timed:
            (directory / "raw.jsonl").write_bytes(b"")
        decision = self.analyse(directory, policy)
        assert decision
        return decision

    def report(self, directory: Path, insights: bool = False) -> list[float]:
        """Returns what the insights cost. Secrets go before they are asked for, and again after."""
        # The CLI's statistics have no say in any other run than a migration.
        analysis = directory / "analysis.json"
        if not (is_analysed := analysis.exists()):
            analysis.write_text(json.dumps({"comparisons": [], "aggregates": {}}), encoding="utf-8")
        scrub_directory(directory)
        costs = None
        if insights:
            with suppress(TimeoutError):
                costs = self.cli.call(
                    "report", INSIGHTS_SECONDS, folder=str(directory), insights=True
                )
        if costs is None:
            costs = self.cli.call("report", folder=str(directory), insights=False)
        if not is_analysed:
            run_files.remove_statistics(directory)
        scrub_directory(directory)
        return list(costs)

    def _write(self, run: Run, scored: Sequence[Scored], suite_path: str, is_whole: bool) -> Path:
        about = {
            "models": dict(zip(("source", "target"), run.models, strict=True)),
            "prompt_ids": list(dict.fromkeys(pair.prompt for pair in run.pairs)),
            "suite_path": suite_path,
            "suite_name": self.project.suite.name or None,
            "samples_per_example": int(self.project.config.number("samples_per_example")),
            "started_at": self.started,
            **(self._limits_of_models(run) if is_whole else {}),
        }
        folder, pairs = mkdtemp(dir=self.folder), list(map(_pair, scored))
        return Path(self.cli.call("write_run", folder=folder, about=about, pairs=pairs))

    def _limits_of_models(self, run: Run) -> Any:
        """They are stored like an answer, so that a replayed run does not wait for litellm."""
        project, fields = self.project, ("generation_config", "tools", "toolset_ref")
        sent = [list(map(example.row.get, fields)) for example in project.examples]
        key = digest([self.store.setup, run.models, list(map(model_of, project.checks)), sent])
        if not (limits := self.store.answers.get(key)):
            name = project.suite.name or None
            limits = self.cli.call("limits_of_models", models=run.models, suite_name=name)
            self.store.keep(key, limits)
        return limits


def _as_counted(scored: Scored) -> Iterator[Cell]:
    """The cells with the gate's scores, so that report.html shows the same examples as worse."""
    counted = {(it.check.name, it.check.axis): it for it in fair_scores(scored, Purpose.CHANGE)}
    for cell in scored.cells:
        score = counted.get((cell["evaluator_name"], cell["kind"]))
        if score and cell["record"] and not cell["record"]["error"]:
            yield cell | {"record": cell["record"] | _values(score)}
        else:
            yield cell
    whole = counted.get((WHOLE_ANSWER.name, WHOLE_ANSWER.axis))
    if whole and whole.direction:  # The CLI scores no answer that is cut off or rejected.
        named = {"evaluator_name": WHOLE_ANSWER.name, "kind": WHOLE_ANSWER.name}
        yield named | {"record": named | _values(whole) | {"explanation": whole.reason.text}}


def _values(score: Score) -> dict[str, Any]:
    before = score.before if score.direction else score.after
    return {"source_score": before, "target_score": score.after, "delta": score.after - before}


def _pair(scored: Scored) -> dict[str, Any]:
    place = {"prompt_id": scored.pair.prompt, "example_id": scored.pair.example.id}
    return {
        "place": place,
        "sample": scored.ask,
        "calls": as_calls(scored.answers),
        "cells": scored.cells,
    }
