"""A derived run: choose pairs, write them as a run, and have the CLI score and judge it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evalshift_ci.cli import failures, run_files
from evalshift_ci.cli.asking import Answer, Asker
from evalshift_ci.cli.call_rules import Purpose
from evalshift_ci.compare.pairing import Models, Pair
from evalshift_ci.fields import Fields
from evalshift_ci.job.checks import bad_schema
from evalshift_ci.job.project import Evaluator, Project, Row
from evalshift_ci.redaction import scrub_directory
from evalshift_ci.remote import hosted
from evalshift_ci.results import Decision

_NO_SUITE = "no-suite"


@dataclass(frozen=True)
class Bench:
    """Writes the runs of one suite. `state` is what the CLI began its own run of it with."""

    asker: Asker
    project: Project
    state: Mapping[str, Any]

    @property
    def models(self) -> Models:
        return self.state["models"]["source"], self.state["models"]["target"]

    @property
    def samples(self) -> int:
        return int(self.state.get("samples_per_example", 1))

    def sides(self, pair: Pair) -> tuple[Answer, Answer]:
        return self.asker.answers[pair.before], self.asker.answers[pair.after]

    def write(self, pairs: Sequence[Pair], rows: Iterable[Row] = (), **state: object) -> Path:
        directory = self.asker.new_folder() / str(self.state["run_id"])
        directory.mkdir()
        written = {
            **self.state,
            "status": "completed",
            "last_checkpoint_at": datetime.now(UTC).isoformat(),
            "total_evaluations": 2 * len(pairs),
            "completed_evaluations": 2 * len(pairs),
            **state,
        }
        if pairs:
            written["models"] = {"source": pairs[0].before.model, "target": pairs[0].after.model}
            written["prompt_ids"] = list(dict.fromkeys(pair.prompt for pair in pairs))
        (directory / "state.json").write_text(json.dumps(written, indent=2), encoding="utf-8")
        self.rewrite(directory, pairs, rows)
        return directory

    def rewrite(self, directory: Path, pairs: Sequence[Pair], rows: Iterable[Row]) -> None:
        calls = (call for pair in pairs for call in self._calls(pair))
        run_files.write_rows(directory / "raw.jsonl", calls)
        run_files.write_rows(directory / "scores.jsonl", rows)

    def _calls(self, pair: Pair) -> Iterable[Row]:
        place = {"run_id": self.state["run_id"], "prompt_id": pair.prompt}
        place |= {"example_id": pair.example, "sample_index": pair.after.sample}
        answers = self.sides(pair)
        has_tools = any(answer.row["trace"] for answer in answers)
        for role, answer in zip(("source", "target"), answers, strict=True):
            is_copy = role == "source" and pair.before == pair.after
            call = {**place, **answer.row, "role": role, "cached": answer.replayed or is_copy}
            # The CLI would pass over a pair of which only one side was offered tools.
            if has_tools and not call["trace"] and call["error"] is None:
                call["trace"] = {"calls": [], "final_text": call["text"]}
            yield call

    def score(self, directory: Path, evaluators: Sequence[Evaluator], draw: int = 0) -> list[Row]:
        """The CLI averages structural evaluators of one type, so each twin is scored apart."""
        passes = defaultdict(list)
        for evaluator in evaluators:
            is_structural = evaluator.family == "structural"
            passes[evaluator.name.partition("#")[2] if is_structural else ""].append(evaluator)
        rows = []
        for number, chosen in sorted(passes.items(), reverse=True):
            self._run("evaluate", directory, chosen, None, Purpose.SCORE, draw)
            for row in run_files.read_rows(directory / "scores.jsonl"):
                row["evaluator_name"] += number and f"#{number}"
                rows.append(row)
        return rows

    def check_schemas(self) -> None:
        """Scoring nothing loads the schemas, which the CLI would do only after all its calls."""
        for evaluator in (e for e in self.project.evaluators if e.schema is not None):
            arguments = self._arguments("evaluate", self.write([]), [evaluator], None)
            reason = failures.cli_reason(self.asker.command(arguments, Purpose.PROBE))
            if "failed to load schema" in reason:
                path = evaluator.settings["schema_path"]
                raise bad_schema(path, "it is not a valid schema", reason.partition("): ")[2])

    def analyze(self, directory: Path, policy: Mapping[str, object] | None) -> Decision | None:
        self._run("analyze", directory, (), policy)
        path = directory / "migration_decision.json"
        return None if policy is None else hosted.own_decision(run_files.read_json(path))

    def recount(
        self,
        of: Path,
        rows: Sequence[Row],
        policy: Mapping[str, object],
        timed: Sequence[Pair] = (),
    ) -> tuple[Path, Decision]:
        """Judges `rows` alone and as one slice. Cost and latency are those of `timed`."""
        state = {**run_files.read_json(of / "state.json").values, "suite_path": _NO_SUITE}
        # An axis with nothing to measure is no gap if its evaluator measured the other.
        measured = {row["evaluator_name"] for row in rows}
        state["evaluator_coverage"] = [
            axis.values
            for axis in Fields(state).objects("evaluator_coverage")
            if axis.count("recorded") or axis.raw("evaluator_name") not in measured
        ]
        directory = Bench(self.asker, self.project, state).write(timed, rows)
        decision = self.analyze(directory, policy)
        assert decision
        return directory, decision

    def report(self, directory: Path, insights: bool) -> None:
        """Scrubs first, so that insights are sent no secret, and again for what the suite adds."""
        config = self.project.config
        policy = config.policy.values if config.has_policy else None
        option = "--insights" if insights else "--no-insights"
        scrub_directory(directory)
        self._run("report", directory, self.project.evaluators, policy, option=option)
        scrub_directory(directory)

    def _run(
        self,
        command: str,
        directory: Path,
        evaluators: Sequence[Evaluator],
        policy: Mapping[str, object] | None,
        purpose: Purpose = Purpose.EXPLAIN,
        draw: int = 0,
        option: str = "",
    ) -> None:
        arguments = self._arguments(command, directory, evaluators, policy)
        finished = self.asker.command([*arguments, *filter(None, [option])], purpose, draw=draw)
        if finished.code:
            raise failures.cli_failure(finished, [command])

    def _arguments(
        self,
        command: str,
        directory: Path,
        evaluators: Sequence[Evaluator],
        policy: Mapping[str, object] | None,
    ) -> list[str]:
        values = self.project.config.values
        config = {
            "prompts": values.sequence("prompts"),
            "defaults": {**values["defaults"].values, "cache": False},
            "evaluators": _families(evaluators, self.project.config.folder),
            "migration_policy": policy,
        }
        path = run_files.write_config(directory.parent, config)
        return [command, directory.name, "--config", str(path), "--runs-base", str(path.parent)]


def _families(evaluators: Sequence[Evaluator], folder: Path) -> dict[str, object]:
    families = defaultdict(list)
    for evaluator in evaluators:
        settings = dict(evaluator.settings)
        if settings.get("schema_path"):
            settings["schema_path"] = str((folder / settings["schema_path"]).resolve())
        if "name" in settings:
            settings["name"] = evaluator.name
        if "criterion_name" in settings:
            settings["criterion_name"] = evaluator.name.removeprefix("llm_judge.")
        families[evaluator.family].append(settings)
    return {name: listed[0] if name == "semantic" else listed for name, listed in families.items()}
