"""Reads a run directory. Its line files are streamed, so memory does not follow their size."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from evalshift_ci.errors import ActionError
from evalshift_ci.fields import Fields
from evalshift_ci.redaction import redact
from evalshift_ci.remote import hosted
from evalshift_ci.results import Decision, Example, Run, Spend, Tally

RUNS = Path(".evalshift", "runs")
WORST_EXAMPLES = 5
_KEPT_ERROR_CHARACTERS = 400
_KEPT_ERROR_KINDS = 1000
_TOOL_KINDS = ("tool_", "trace_invariants")


def _read(path: Path) -> Fields:
    return Fields(json.loads(path.read_bytes()))


def read_rows(path: Path, offset: int = 0, growing: bool = False) -> Iterator[tuple[bytes, Any]]:
    """Each line with its value. Parsing many lines as one list takes half the time."""
    with path.open("rb") as file:
        file.seek(offset)
        # Not `readlines`, which splits a line in two where it catches up with the writer.
        while batch := (file.read(1 << 18) + file.readline()).splitlines(keepends=True):
            unfinished = growing and not batch[-1].endswith(b"\n")
            lines = [line for line in batch[: -1 if unfinished else None] if line.strip()]
            yield from zip(lines, json.loads(b"[%b]" % b",".join(lines)), strict=True)
            if unfinished:
                return


def run_directories() -> set[Path]:
    return {state.parent for state in RUNS.glob("*/state.json")}


@dataclass
class _Count:
    total: int = 0
    failed: int = 0
    errors: Counter[str] = field(default_factory=Counter)

    def add(self, error: str | None) -> None:
        self.total += 1
        if error is None:
            return
        self.failed += 1
        if error in self.errors or len(self.errors) < _KEPT_ERROR_KINDS:
            self.errors[error] += 1

    def tally(self, subject: str) -> Tally:
        commonest = max(self.errors, key=self.errors.__getitem__, default="")
        return Tally(subject, self.failed, self.total, redact(commonest)[:_KEPT_ERROR_CHARACTERS])


class CallLedger:
    """Follows `raw.jsonl` as the CLI appends to it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._state = _read(directory / "state.json")
        self.expected_calls = self._state.count("total_evaluations") or 0
        self.spend = Spend()
        self._roles = {"source": _Count(), "target": _Count()}
        self._offset = 0

    @property
    def done_calls(self) -> int:
        return sum(role.total for role in self._roles.values())

    @property
    def most_failures(self) -> int:
        return max(role.failed for role in self._roles.values())

    def catch_up(self) -> None:
        path = self.directory / "raw.jsonl"
        if not path.exists():
            return
        calls = [self.spend.live_calls, self.spend.replayed_calls]
        dollars = [self.spend.live_usd, self.spend.replayed_usd]
        for line, call in read_rows(path, self._offset, growing=True):
            self._offset += len(line)
            self._roles[call["role"]].add(call["error"])
            calls[call["cached"]] += 1
            dollars[call["cached"]] += call["cost_usd"] or 0
        self.spend = Spend(calls[False], dollars[False], calls[True], dollars[True])

    def run_so_far(self) -> Run:
        return Run(
            directory=self.directory,
            source_model=self._state["models"].raw("source"),
            target_model=self._state["models"].raw("target"),
            suite_file=Path(self._state.raw("suite_path")),
            spend=self.spend,
            calls=tuple(count.tally(f"{role} calls") for role, count in self._roles.items()),
        )


def read_decision(directory: Path) -> Decision:
    return hosted.own_decision(_read(directory / "migration_decision.json"))


def read_scored(run: Run, expects_decision: bool) -> Run:
    """Adds what the CLI wrote after the calls."""
    try:
        return replace(
            run,
            pairs=_unscored_pairs(run),
            decision=read_decision(run.directory) if expects_decision else None,
            examples=_worst_examples(run.directory / "report.json"),
        )
    except (OSError, ValueError, KeyError) as error:
        raise ActionError(
            f"the run's files in {run.directory} cannot be read: {error!r}",
            "Leave out 'evalshift-version' to use the CLI that this action was tested with.",
        ) from None


def suite_examples(run: Run) -> Iterator[Any]:
    """The user's suite, split into lines as the CLI splits it."""
    with run.suite_file.open(encoding="utf-8") as file:
        lines = (line for physical in file for line in physical.splitlines())
        yield from (json.loads(line) for line in lines if line.strip())


def _unscored_pairs(run: Run) -> tuple[Tally, ...]:
    tool_free = cache(partial(_tool_free_examples, run))
    evaluators: defaultdict[str, _Count] = defaultdict(_Count)
    last_pair: dict[str, tuple[str, str]] = {}
    for _, row in read_rows(run.directory / "scores.jsonl"):
        name, pair = row["evaluator_name"], (row["prompt_id"], row["example_id"])
        # An evaluator with two axes writes two rows in a row; evaluators can also share a name.
        is_second_axis = last_pair.get(name) == pair and "." in row["kind"]
        last_pair[name] = pair
        # A failed call gets an error row even from an evaluator that would have passed it by.
        beside_the_point = (
            row["error"] and row["kind"].startswith(_TOOL_KINDS) and pair[1] in tool_free()
        )
        if row["blocking"] and not is_second_axis and not beside_the_point:
            evaluators[name].add(row["error"])
    # A pair with nothing to measure, such as two tool calls for a judge, has no row at all.
    for coverage in _read(run.directory / "state.json").objects("evaluator_coverage"):
        if count := evaluators.get(coverage.raw("evaluator_name")):
            count.total = max(count.total, coverage.count("attempted") or 0)
    return tuple(count.tally(f"{redact(name)} pairs") for name, count in evaluators.items())


def _tool_free_examples(run: Run) -> set[str]:
    calls = (call for _, call in read_rows(run.directory / "raw.jsonl"))
    answered = {call["example_id"] for call in calls if not call["error"] and not call["trace"]}
    return answered | {
        e["id"] for e in suite_examples(run) if not (e.get("tools") or e.get("toolset_ref"))
    }


def _worst_examples(report_path: Path) -> tuple[Example, ...]:
    def without_table_rows(value: dict[str, object]) -> dict[str, object] | None:
        return None if "delta_cost_usd" in value else value  # one per example, and never shown

    with report_path.open(encoding="utf-8") as file:
        report = Fields(json.load(file, object_hook=without_table_rows))
    sections = report.objects("prompt_sections")
    drops = [drop for section in sections for drop in section.objects("top_regressions")]
    worst: dict[tuple[str, str], Fields] = {}
    for drop in sorted(drops, key=lambda drop: drop.number("delta") or 0):
        worst.setdefault((drop.raw("prompt_id"), drop.raw("example_id")), drop)
    shown = list(worst.values())[:WORST_EXAMPLES]
    return tuple(_example(drop, name_prompt=len(sections) > 1) for drop in shown)


def _example(drop: Fields, name_prompt: bool) -> Example:
    prompt = f"{drop.text('prompt_id')}/" if name_prompt else ""
    return Example(
        id=prompt + drop.text("example_id"),
        evaluator=drop.text("evaluator_name"),
        source_score=drop.number("source_score"),
        target_score=drop.number("target_score"),
        delta=drop.number("delta") or 0,
        input=drop.text("input_text"),
        source_output=_output(drop, "source"),
        target_output=_output(drop, "target"),
        tool_changes=tuple(diff.text("message") for diff in drop.objects("tool_diffs")),
    )


def _output(drop: Fields, role: str) -> str:
    calls = [
        f"{call.raw('tool_name')}({json.dumps(call['arguments'].values, ensure_ascii=False)})"
        for call in drop[f"{role}_trace"].objects("calls")
    ]
    return redact("\n".join(filter(None, [*calls, drop.raw(f"{role}_text")])))


def publish_report(run: Run | None, folder: Path) -> str:
    """Copies report.html out of `.evalshift`, as upload-artifact leaves hidden folders out."""
    if run is None or not (report := run.directory / "report.html").is_file():
        return ""
    (folder / run.directory.name).mkdir(parents=True, exist_ok=True)
    return str(shutil.copy(report, folder / run.directory.name))
