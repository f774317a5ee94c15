"""A slice's own rows and figures, in place of the whole suite's that the CLI gives it."""

import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalshift_ci.cli.run_files import read_rows, suite_examples
from evalshift_ci.render import figures
from evalshift_ci.results import OVERALL, Decision, Findings, Run

_BUFFER_BYTES = 1 << 18


@dataclass
class SliceCopy:
    """A run directory that holds only one slice's examples."""

    directory: Path
    scored: set[str] = field(default_factory=set)
    errored: set[str] = field(default_factory=set)
    buffer: bytearray = field(default_factory=bytearray)

    @property
    def unscored_share(self) -> float:
        examples = self.scored | self.errored
        return len(examples - self.scored) / len(examples) if examples else 1.0

    def flush(self, name: str) -> None:
        with (self.directory / name).open("ab") as file:
            file.write(self.buffer)
        self.buffer.clear()


def copy_slices(run: Run, tags: Collection[str], base: Path) -> dict[str, SliceCopy]:
    """A copy for each of the tags that the suite has."""
    declared = set(tags)
    tags_of = {
        example["id"]: wanted
        for example in suite_examples(run)
        if (wanted := tuple(declared.intersection(example.get("tags", ()))))
    }
    present = {tag for wanted in tags_of.values() for tag in wanted}
    copies = {
        tag: SliceCopy(base / str(index) / run.directory.name)
        for index, tag in enumerate(tags)
        if tag in present
    }
    for copy in copies.values():
        copy.directory.mkdir(parents=True)
        shutil.copy(run.directory / "state.json", copy.directory)
    for name in ("raw.jsonl", "scores.jsonl"):
        for line, row in read_rows(run.directory / name):
            for copy in map(copies.__getitem__, tags_of.get(row["example_id"], ())):
                copy.buffer += line
                if row.get("blocking"):
                    (copy.errored if row["error"] else copy.scored).add(row["example_id"])
                if len(copy.buffer) > _BUFFER_BYTES:
                    copy.flush(name)
        for copy in copies.values():
            copy.flush(name)
    return copies


def counts_per_slice(decision: Decision) -> bool:
    """A CLI that counts over the whole suite gives every slice the suite's number of calls."""
    whole = {row.name: row.denominator for row in decision.budgets if row.scope == OVERALL}
    rows = [row for row in decision.budgets if row.scope != OVERALL and row.denominator]
    shared = {row.scope for row in rows if row.denominator == whole.get(row.name)}
    return any(row.scope not in shared for row in rows)


def with_own_figures(findings: Findings) -> Findings:
    """Replaces each whole-suite figure that stands under a slice's name."""
    decision, check = findings.decision, findings.slices
    if decision is None or check is None:
        return findings
    misnamed = [row for row in decision.budgets if row.scope != OVERALL and row.breached]
    names = {rf"\b{re.escape(row.scope)}\b" for row in misnamed}
    quoted = re.compile("|".join([r"'[^']+' slice", *names]))
    overall = [row for row in decision.budgets if row.scope == OVERALL]
    explained = decision.blocking or any(row.breached for row in (*overall, *check.budgets))
    reason = decision.reason
    if misnamed and (quoted.search(reason) or not (explained or decision.status == "pass")):
        limit = misnamed[0]
        reason = (
            f"the CLI holds the whole suite to the {limit.scope} slice's limit for "
            f"{limit.name} ({figures.allowed(limit)}), and the whole suite is outside it"
        )
    tips = tuple(line for line in decision.advice if not quoted.search(line))
    overruled = decision.status != "fail" and any(row.breached for row in check.budgets)
    honest = replace(
        decision,
        reason=reason,
        advice=() if overruled else tips,
        budgets=(*overall, *check.budgets),
    )
    return replace(findings, decision=honest)
