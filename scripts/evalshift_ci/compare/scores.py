"""What the CLI's scores mean, and the corrections that make two sides comparable."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.pairing import Pair, Place
from evalshift_ci.job.project import Evaluator, Row
from evalshift_ci.results import Check

CONFORMANCE = "tool_selection.conformance"
INVARIANTS = "trace_invariants"
JUDGE = "llm_judge"
_STRUCTURE, _DIVERGENCE = "tool_trace_structure", "tool_selection.divergence"


@dataclass(frozen=True)
class Scored:
    """`first` are the scores as the CLI gave them; `rows` are those that are judged."""

    check: Check
    directory: Path
    pairs: Sequence[Pair]
    first: Sequence[Row]
    rows: Sequence[Row]
    evaluators: Sequence[Evaluator]


def place_of(row: Row) -> Place:
    return row["prompt_id"], row["example_id"]


def by_place(rows: Iterable[Row]) -> dict[Place, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[place_of(row)].append(row)
    return dict(grouped)


def is_absolute(row: Row) -> bool:
    """Whether each side is scored by itself, where 1 passes."""
    against_expected = row["metadata"].get("against") == "expected"
    return against_expected or row["kind"] in ("structural", CONFORMANCE, INVARIANTS)


def is_likeness(row: Row) -> bool:
    """Whether it measures only how like the other side an answer is, and so is never better."""
    return not is_absolute(row) and row["kind"] != JUDGE


def direction(row: Row) -> int:
    """-1 for worse and 1 for better, as the CLI's budgets count them."""
    if row["error"] is not None:
        return 0
    if row["kind"] == "semantic":
        return -bool(row["metadata"].get("failure_categories"))
    return int(row["delta"] > 1e-9) - int(row["delta"] < -1e-9)


def directions(rows: Iterable[Row]) -> set[int]:
    return {direction(row) for row in rows if row["blocking"]} - {0}


def with_scores(row: Row, before: float, after: float) -> Row:
    metadata = row["metadata"] if after < before else {**row["metadata"], "failure_categories": []}
    scores = {"source_score": before, "target_score": after, "delta": after - before}
    return {**row, **scores, "metadata": metadata}


def score(bench: Bench, check: Check, pairs: Sequence[Pair], draw: int = 0) -> Scored:
    # Dropped parameters are the migration check's business.
    directory = bench.write(pairs, **({"dropped_params": {}} if check is Check.CHANGE else {}))
    evaluators = list(bench.project.evaluators)
    if check is Check.ALONE:  # no embedding is bought to find an answer like itself
        evaluators = [e for e in evaluators if e.family != "semantic"] or evaluators
    first = bench.score(directory, evaluators, draw)
    stopped = {pair.place for pair in pairs if _stopped_calling_tools(bench, pair)}
    rows = [
        with_scores(row, 1.0, 0.0)
        if row["kind"] == "tool_arguments" and place_of(row) in stopped and _is_judged_alike(row)
        else row
        for row in first
    ]
    if check is Check.CHANGE:
        rows = _without_the_bases_faults(bench, pairs, _in_scope(bench, rows))
    return Scored(check, directory, pairs, first, rows, evaluators)


def _in_scope(bench: Bench, rows: Sequence[Row]) -> list[Row]:
    """The CLI ignores most evaluators' `applies_to`. One that names no prompt still covers all."""
    prompts = list(bench.project.prompts)
    scopes = {
        evaluator.name: set(filter(evaluator.applies_to, prompts)) or set(prompts)
        for evaluator in bench.project.evaluators
    }
    return [row for row in rows if row["prompt_id"] in scopes[row["evaluator_name"]]]


def _stopped_calling_tools(bench: Bench, pair: Pair) -> bool:
    before, after = bench.sides(pair)
    return bool(before.tool_calls) and not after.tool_calls and after.row["error"] is None


def _is_judged_alike(row: Row) -> bool:
    """With no call to compare, the CLI finds that no argument differs."""
    return is_likeness(row) and row["error"] is None and row["delta"] == 0


def _without_the_bases_faults(bench: Bench, pairs: Sequence[Pair], rows: list[Row]) -> list[Row]:
    own_scores = _against_itself(bench, pairs, rows)
    fixed = {place_of(row) for row in rows if is_absolute(row) and direction(row) > 0}
    fair = []
    for row in rows:
        own = own_scores.get((place_of(row), row["evaluator_name"], row["kind"]), 1.0)
        if row["kind"] == INVARIANTS and row["error"] is None and not _breaks_a_new_rule(row):
            # The CLI counts any score under 1 as a violation.
            row = with_scores(row, 1.0 - max(row["delta"], 0.0), 1.0)
        elif is_likeness(row) and direction(row) < 0 and place_of(row) in fixed:
            row = with_scores(row, 1.0, 1.0)
        elif own < 1.0 and row["error"] is None:
            row = with_scores(row, own, row["target_score"])
        fair.append(row)
    return fair


def _breaks_a_new_rule(row: Row) -> bool:
    before, after = (
        {(v["rule_id"], v["tool"]) for v in row["metadata"].get(f"{role}_violations", ())}
        for role in ("source", "target")
    )
    return bool(after - before) or direction(row) < 0


def _against_itself(
    bench: Bench, pairs: Sequence[Pair], rows: Sequence[Row]
) -> dict[tuple[Place, str, str], float]:
    """Some evaluators mark down even an equal answer, as for a missed `expected_tool_count`."""
    with_calls = {pair.place for pair in pairs if any(a.tool_calls for a in bench.sides(pair))}

    def may_be_shared(row: Row) -> bool:
        # Under `divergence: first`, two answers with no call differ.
        is_idle = row["kind"] == _DIVERGENCE and place_of(row) not in with_calls
        return (is_idle or row["kind"] == _STRUCTURE) and row["error"] is None

    low = [row for row in rows if may_be_shared(row) and direction(row) < 0]
    if not low:
        return {}
    places, names = set(map(place_of, low)), {row["evaluator_name"] for row in low}
    twice = [Pair(*pair.place, pair.before, pair.before) for pair in pairs if pair.place in places]
    evaluators = [evaluator for evaluator in bench.project.evaluators if evaluator.name in names]
    return {
        (place_of(row), row["evaluator_name"], row["kind"]): row["target_score"]
        for row in bench.score(bench.write(twice), evaluators)
        if may_be_shared(row)
    }
