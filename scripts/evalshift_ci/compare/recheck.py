"""Asks the losing side of each split pair again, to tell a regression from a model's noise."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from evalshift_ci.compare import scores
from evalshift_ci.compare.comparison import net_split
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.pairing import Pair, Place, requests_of
from evalshift_ci.compare.scores import Scored
from evalshift_ci.errors import Incomplete
from evalshift_ci.job.project import Row
from evalshift_ci.results import Fault, Recheck, Split

DRAWS = 2
# Each side, as the direction of a score that it wins.
_BEFORE, _AFTER = -1, 1

Scores = Mapping[Pair, Sequence[Row]]


def settle(
    first: Scores,
    score_again: Callable[[list[Pair], int], Scores],
    is_one_sided: Callable[[Split], bool],
) -> dict[Pair, tuple[Pair, list[Row]]]:
    """For each split pair whose loser caught up, the pair that did and its scores."""
    open_pairs = [pair for pair, rows in first.items() if _may_be_noise(rows)]
    settled: dict[Pair, tuple[Pair, list[Row]]] = {}
    for draw in range(1, DRAWS + 1):
        retries = {
            (pair, side): _retry(pair, side, draw)
            for pair in open_pairs
            for side in _losers(first[pair], draw)
        }
        scored = score_again(list(retries.values()), draw) if retries else {}
        caught_up = [key for key, retry in retries.items() if _ties(scored.get(retry, ()), key[1])]
        # Where likeness alone differs, noise makes each side the odd one as often as the other.
        unlike = {pair for pair in open_pairs if len(_losers(first[pair], draw)) == 2}
        odd = Counter(side for pair, side in caught_up if pair in unlike)
        is_less_stable = is_one_sided(Split(odd[_AFTER], odd[_BEFORE], len(unlike)))
        for pair, side in caught_up:
            if not (is_less_stable and pair in unlike):
                rows = scored[retries[pair, side]]
                settled[pair] = retries[pair, side], [_at_best_a_tie(row, side) for row in rows]
        open_pairs = [pair for pair in open_pairs if pair not in settled]
        if is_one_sided(net_split([first[pair] for pair in open_pairs])):
            break  # what has held is too one-sided for noise, so another draw would be wasted
    return settled


def _may_be_noise(rows: Sequence[Row]) -> bool:
    """A trace rule is an assertion: once broken, it stays broken."""
    broken = (row["kind"] == scores.INVARIANTS and row["target_score"] < 1 for row in rows)
    return bool(scores.directions(rows)) and not any(broken)


def _losers(rows: Sequence[Row], draw: int) -> tuple[int, ...]:
    """Likeness does not say which side was the odd one, so each gets one try."""
    if leaning := scores.directions(row for row in rows if not scores.is_likeness(row)):
        return (_AFTER,) if -1 in leaning else (_BEFORE,)
    return (_BEFORE, _AFTER) if draw == 1 else ()


def _retry(pair: Pair, side: int, draw: int) -> Pair:
    if side == _AFTER:
        return replace(pair, after=replace(pair.after, draw=draw))
    return replace(pair, before=replace(pair.before, draw=draw))


def _ties(rows: Sequence[Row], side: int) -> bool:
    """Whether the side that was asked again no longer loses."""
    gating = [row for row in rows if row["blocking"]]
    is_scored = gating and all(row["error"] is None for row in gating)
    unlike = -1 in scores.directions(filter(scores.is_likeness, gating))
    return bool(is_scored) and not unlike and -side not in scores.directions(gating)


def _at_best_a_tie(row: Row, side: int) -> Row:
    """A side that had more tries has not won, and must not turn the other into a loser."""
    if scores.direction(row) != side or scores.is_likeness(row):
        return row
    if row["kind"] == scores.INVARIANTS:
        return row  # levelled down, a rule that was kept would read as broken
    level = 0.5 if row["kind"] == scores.JUDGE else min(row["source_score"], row["target_score"])
    return scores.with_scores(row, level, level)


def recheck(
    bench: Bench, scored: Scored, is_one_sided: Callable[[Split], bool]
) -> tuple[Scored, Recheck]:
    def score_each(pairs: Iterable[Pair], draw: int) -> Scores:
        """The CLI averages an example's samples, so each sample and retry is a run apart."""
        pairs = list(pairs)
        bench.asker.ask(requests_of(pairs))
        retries = [bench.asker.answers[r] for r in requests_of(pairs) if r.draw == 1]
        if 2 * (errors := sum(a.fault is Fault.ERROR for a in retries)) > len(retries):
            raise Incomplete(f"{errors} of {len(retries)} calls errored")
        by_sample = defaultdict(list)
        for pair in pairs:
            retried = (request for request in (pair.before, pair.after) if request.draw)
            if not any(bench.asker.answers[request].fault for request in retried):
                by_sample[pair.after.sample, pair.after.draw].append(pair)
        each: dict[Pair, list[Row]] = {}
        for chosen in by_sample.values():
            rows = scores.by_place(scores.score(bench, scored.check, chosen, draw).rows)
            each |= {pair: rows.get(pair.place, []) for pair in chosen}
        return each

    rows = scores.by_place(scored.rows)
    split = {place for place, own in rows.items() if scores.directions(own)}
    first = score_each((pair for pair in scored.pairs if pair.place in split), 0)
    settled = settle(first, score_each, is_one_sided)
    samples: dict[Place, list[Row]] = defaultdict(list)
    for pair, own in first.items():
        samples[pair.place] += settled[pair][1] if pair in settled else own
    unstable = sorted({pair.place for pair in settled})
    rows |= {place: _averaged(samples[place]) for place in unstable}
    asked = {pair.place for pair, own in first.items() if _may_be_noise(own)}
    rechecked = replace(
        scored,
        pairs=[settled[pair][0] if pair in settled else pair for pair in scored.pairs],
        rows=[row for own in rows.values() for row in own],
    )
    held = sum(bool(scores.directions(rows[place])) for place in asked)
    return rechecked, Recheck(len(asked), held, tuple(example for _, example in unstable))


def _averaged(rows: Sequence[Row]) -> list[Row]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["evaluator_name"], row["kind"]].append(row)
    averaged = []
    for group in groups.values():
        group = [row for row in group if row["error"] is None] or group
        before, after = (fmean(row[f"{r}_score"] for row in group) for r in ("source", "target"))
        averaged.append(scores.with_scores(min(group, key=lambda r: r["delta"]), before, after))
    return averaged
