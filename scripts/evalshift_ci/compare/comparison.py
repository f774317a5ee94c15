"""Has the CLI judge a scored run, whole and slice by slice, and sums it up for the gate."""

import math
import shutil
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median

from evalshift_ci.compare import scores, tallies
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.evidence import worst_examples
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.compare.scores import Scored
from evalshift_ci.fields import Fields
from evalshift_ci.job.project import Row, tags_of
from evalshift_ci.results import (
    CALL_BUDGETS,
    COST,
    LATENCY,
    OVERALL,
    Budget,
    Check,
    Comparison,
    Decision,
    PassRate,
    Split,
    Usage,
)

TIMED_PAIRS = 10
NOTHING_SCORED = Decision("inconclusive", "run_policy", "no evaluator scored what changed")


def compare(bench: Bench, scored: Scored, uses_slices: bool, has_floor: bool) -> Comparison:
    config = bench.project.config
    declared = list(config.slice_limits.values) if uses_slices else []
    bench.rewrite(scored.directory, scored.pairs, scored.rows)
    whole, on_quality = _decisions(bench, scored)
    budgets = [row for row in (whole.budgets if whole else ()) if row.scope == OVERALL]
    if whole and scored.check is not Check.ALONE:
        # An undeclared slice is recounted if the CLI holds it against the run.
        breached = {row.name for row in budgets if row.breached}
        blamed = [r.scope for r in whole.budgets if r.breached and r.name not in breached]
        for tag in dict.fromkeys([*declared, *blamed]) if uses_slices else ():
            budgets += _slice_budgets(bench, scored, tag)
    places = dict.fromkeys(pair.place for pair in scored.pairs)
    blocking = scores.by_place(row for row in scored.rows if row["blocking"] and not row["error"])
    ways = {place: scores.directions(rows) for place, rows in blocking.items()}
    return Comparison(
        check=scored.check,
        models=(scored.pairs[0].before.model, scored.pairs[0].after.model),
        directory=scored.directory,
        decision=whole,
        on_quality=on_quality,
        budgets=tuple(budgets),
        usage={
            scope: _usage(bench, pairs_in(bench, scored, scope))
            for scope in {OVERALL, *(row.scope for row in budgets if row.name in CALL_BUDGETS)}
        },
        unmeasured_slices=tuple(
            tag
            for tag in declared
            if (own := tallies.places_in(bench, places, tag)) and own.isdisjoint(blocking)
        ),
        compared=len(blocking),
        worse=tuple(place for place, way in ways.items() if -1 in way),
        better=sum(way == {1} for way in ways.values()),
        net=net_split(blocking.values()),
        evaluator_nets={
            evaluator.name: net_split(
                [
                    [r for r in rows if r["evaluator_name"] == evaluator.name]
                    for rows in blocking.values()
                ]
            )
            for evaluator in scored.evaluators
        },
        is_whole_suite=len({example for _, example in places}) == len(bench.project.examples),
        groups=_groups(scored.rows),
        fallen_slices=_fallen_slices(bench, scored.rows),
        pass_rates=tuple(_pass_rates(bench, scored.first)),
        tallies=tuple(tallies.of_pairs(bench, scored, declared)),
        examples=worst_examples(
            bench, scored, failing=has_floor and scored.check is not Check.CHANGE
        ),
    )


def _limits(policy: Fields) -> dict[str, object]:
    return {key: v for key, v in policy.values.items() if key != "slices" and v is not None}


def _decisions(bench: Bench, scored: Scored) -> tuple[Decision | None, Decision | None]:
    """The CLI's verdict on the run, and its verdict without slices, cost and latency."""
    config = bench.project.config
    if scored.check is Check.CHANGE:
        if not scored.rows:
            return NOTHING_SCORED, NOTHING_SCORED
        directory, decision = bench.recount(scored.directory, scored.rows, _limits(config.policy))
        for name in ("analysis.json", "migration_decision.json"):
            shutil.copy(directory / name, scored.directory)
        quality = tuple(row for row in decision.budgets if row.name not in CALL_BUDGETS)
        advice = tuple(line for line in decision.advice if "migrat" not in line.lower())
        return replace(decision, budgets=quality, advice=advice), decision
    whole = bench.analyze(scored.directory, config.policy.values if config.has_policy else None)
    doubtful = (r.scope != OVERALL or r.name in CALL_BUDGETS for r in _breached(whole))
    if scored.check is Check.ALONE or not any(doubtful):
        return whole, whole
    return whole, bench.recount(scored.directory, scored.rows, _limits(config.policy))[1]


def _breached(decision: Decision | None) -> Iterator[Budget]:
    return (row for row in (decision.budgets if decision else ()) if row.breached)


def pairs_in(bench: Bench, scored: Scored, tag: str) -> Sequence[Pair]:
    if tag == OVERALL:
        return scored.pairs
    places = tallies.places_in(bench, (pair.place for pair in scored.pairs), tag)
    return [pair for pair in scored.pairs if pair.place in places]


def _slice_budgets(bench: Bench, scored: Scored, tag: str) -> list[Budget]:
    """The CLI counts a slice's budgets over the whole suite, so it is given the slice alone."""
    config, pairs = bench.project.config, pairs_in(bench, scored, tag)
    places = {pair.place for pair in pairs}
    rows = [row for row in scored.rows if scores.place_of(row) in places]
    if not rows:
        return []
    own = _limits(config.slice_limits[tag])
    # The CLI confirms these at any sample size, so a slice has them only if it sets them itself.
    timed = [name for name in CALL_BUDGETS if name in own and scored.check is not Check.CHANGE]
    policy = _limits(config.policy) | own
    _, decision = bench.recount(scored.directory, rows, policy, pairs if timed else ())
    return [
        replace(row, scope=tag)
        for row in decision.budgets
        if row.name not in CALL_BUDGETS or row.name in timed
    ]


def timing_pairs(pairs: Sequence[Pair]) -> list[Pair]:
    """A few requests to time on both models at once. No other two models share their draw."""
    draw = -2 - zlib.crc32(f"{pairs[0].before.model} {pairs[0].after.model}".encode())
    return [
        replace(pair, before=replace(pair.before, draw=draw), after=replace(pair.after, draw=draw))
        for pair in pairs[:: math.ceil(len(pairs) / TIMED_PAIRS)]
    ]


def _usage(bench: Bench, pairs: Sequence[Pair]) -> dict[str, Usage]:
    answered = [s for s in map(bench.sides, pairs) if all(a.row["error"] is None for a in s)]
    together = [sides for sides in answered if sides[0].batch == sides[1].batch]
    if is_apart := 2 * len(together) < len(answered):
        asked = (pair for pair in timing_pairs(pairs) if pair.after in bench.asker.answers)
        together = [s for s in map(bench.sides, asked) if not any(a.fault for a in s)]
    timed = together or answered
    if not answered:
        return {COST: Usage(0, 0, False), LATENCY: Usage(0, 0, False)}
    cost = [fmean(sides[side].row["cost_usd"] for sides in answered) for side in (0, 1)]
    latency = [median(sides[side].row["latency_ms"] for sides in timed) for side in (0, 1)]
    return {
        COST: Usage(cost[0], cost[1], all(cost)),
        LATENCY: Usage(latency[0], latency[1], timed is together, is_apart and timed is together),
    }


def net_split(examples: Collection[Sequence[Row]]) -> Split:
    """Examples that only got worse, and only better. Likeness is never better: it is left out."""
    ways = [scores.directions(r for r in rows if not scores.is_likeness(r)) for rows in examples]
    return Split(ways.count({-1}), ways.count({1}), len(ways))


def _groups(rows: Sequence[Row]) -> dict[tuple[str, str], Split]:
    ways: defaultdict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
    for row in rows:
        if row["blocking"] and row["error"] is None:
            ways[row["prompt_id"], row["evaluator_name"], row["kind"]][scores.direction(row)] += 1
    worst_last = sorted(ways.items(), key=lambda group: group[1][-1] - group[1][1])
    return {key[:2]: Split(way[-1], way[1], way.total()) for key, way in worst_last}


def _fallen_slices(bench: Bench, rows: Sequence[Row]) -> tuple[str, ...]:
    """Those with more examples worse than better. The whole suite is a slice too."""
    balance: Counter[str] = Counter()
    for (_, example), own in scores.by_place(rows).items():
        way = min(scores.directions(own), default=0)
        for tag in {"all", *tags_of(bench.project.examples[example])}:
            balance[tag] += way
    return tuple(
        sorted((tag for tag in balance if balance[tag] < 0), key=lambda t: (balance[t], t))
    )


def _pass_rates(bench: Bench, rows: Sequence[Row]) -> Iterator[PassRate]:
    absolute = defaultdict(list)
    for row in rows:
        if row["error"] is None and scores.is_absolute(row):
            absolute[row["evaluator_name"]].append(row)
    for evaluator in bench.project.evaluators:
        own = [row for row in absolute[evaluator.name] if evaluator.applies_to(row["prompt_id"])]
        before, after = (
            [
                score >= 1
                for row in own
                for score in row["metadata"].get("samples", {}).get(f"{role}_scores")
                or [row[f"{role}_score"]]
            ]
            for role in ("source", "target")
        )
        if own:
            is_harness = own[0]["kind"] == scores.CONFORMANCE
            counts = sum(before), sum(after), len(after)
            yield PassRate(evaluator.name, *counts, evaluator.blocking, is_harness)
