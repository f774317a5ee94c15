"""Turns scored pairs into what the rule counts: distinct examples, in groups with a limit each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from evalshift_ci.compare.pairing import Models, Pair, Request
from evalshift_ci.compare.scoring import Scored
from evalshift_ci.errors import Incomplete
from evalshift_ci.job.inputs import DIFF_MODES
from evalshift_ci.project.checks import OWN_FAMILIES
from evalshift_ci.project.config import DEFAULT_LIMITS
from evalshift_ci.results import APPLICATION, Purpose
from evalshift_ci.rule import Group, History, Outcome, Ruling, Scope
from evalshift_ci.scores import WHOLE_ANSWER, Check, Fault, Kind, Passing, Score

RATE = "max_overall_regression_rate"
LASTING = (Fault.REJECTED, Fault.CUT_OFF, Fault.EMPTY)

# Rows that send the same requests get the same answers, so they are one example.
Distinct = tuple[str, Request, Request]


def distinct(pair: Pair) -> Distinct:
    return pair.prompt, pair.before, pair.after


@dataclass(eq=False, slots=True)
class Entry:
    """One distinct example under one check, with its first asks."""

    check: Check
    scores: list[Score]
    worst: Scored
    tags: frozenset[str]
    history: History

    @property
    def pair(self) -> Pair:
        return self.worst.pair

    @property
    def is_split(self) -> bool:
        return any(self.history.asks[: self.history.first])

    @property
    def fails_on_both_sides(self) -> bool:
        has_pass = any(max(score.before, score.after) >= 1 for score in self.scores)
        return self.check.kind is Kind.PASS_FAIL and not has_pass


@dataclass(eq=False)
class Run:
    """Pairs that are compared for one purpose, and all that has been learned of them."""

    purpose: Purpose
    models: Models
    pairs: Sequence[Pair]
    scored: list[Scored] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    rulings: Sequence[Ruling] = ()
    cut_short: Incomplete | None = None  # why asking again did not finish

    @cached_property
    def sizes(self) -> Counter[str]:
        """The distinct examples of each prompt, asked or not."""
        return Counter(prompt for prompt, _, _ in set(map(distinct, self.pairs)))

    @property
    def is_stopped_early(self) -> bool:
        return len({it.pair for it in self.scored}) < len(self.pairs)

    @property
    def is_worse(self) -> bool:
        return any(ruling.outcome is Outcome.WORSE for ruling in self.rulings)

    def unanswered(self) -> list[Pair]:
        """The pairs to which the base never gave a whole answer, for a reason that lasts."""
        answered = {it.pair for it in self.scored if it.faults[0] not in LASTING}
        return list(dict.fromkeys(it.pair for it in self.scored if it.pair not in answered))

    def unfit(self) -> dict[Pair, str]:
        """The pairs in which the base answered, but so that nothing could be worse, and why."""
        own = (it for it in self.entries if it.check.blocking and it.check is not WHOLE_ANSWER)
        rated = [it for it in own if it.check.kind is Kind.PASS_FAIL]
        unfit: dict[Pair, str] = {}
        rewritten = (it for it in rated if it.check.family in OWN_FAMILIES and it.pair.is_rewritten)
        for entries in grouped(rewritten, lambda it: [(it.pair.prompt, it.check)]).values():
            if not passing(entries).before:
                unfit |= {it.pair: "the base passes no rewritten example" for it in entries}
        for entries in grouped(rated, lambda it: [it.pair.prompt]).values():
            # Most likely its copy lacks something that git does not track.
            if self.models[0] == APPLICATION and not passing(entries).before:
                unfit |= {it.pair: "in the base, the application passes no check" for it in entries}
        return unfit


def fair_scores(scored: Scored, purpose: Purpose) -> list[Score]:
    """The scores that count. An answer that was mended is bound to be unlike the base's."""
    scores = [it for it in scored.scores if not it.error]
    is_mended = any(it.is_mended for it in scores)
    if purpose is Purpose.CHANGE and is_mended and scored.pair.may_gain:
        return [
            replace(it, direction=0) if it.check.kind is Kind.SIMILARITY else it for it in scores
        ]
    return scores


def entries_of(run: Run) -> list[Entry]:
    found: dict[tuple[Distinct, Check], dict[int, tuple[Score, Scored]]] = defaultdict(dict)
    tags: dict[Distinct, frozenset[str]] = defaultdict(frozenset)
    for scored in _without_gains_from_faults(run):
        example = distinct(scored.pair)
        tags[example] = tags[example].union(scored.pair.example.tags)
        for score in fair_scores(scored, run.purpose):
            asks = found[example, score.check]
            if scored.ask not in asks or _rank(score) < _rank(asks[scored.ask][0]):
                asks[scored.ask] = score, scored
    return [_entry(check, asks, tags[example]) for (example, check), asks in found.items()]


def _entry(check: Check, asks: Mapping[int, tuple[Score, Scored]], tags: frozenset[str]) -> Entry:
    worst = min(asks.values(), key=lambda ask: _rank(ask[0]))[1]
    is_similarity = check.kind is Kind.SIMILARITY
    # A similarity's later asks are held against the base's first answer, so they start anew.
    numbers = range(1 if is_similarity else max(asks) + 1)
    directions = [asks[number][0].direction if number in asks else None for number in numbers]
    history = History(directions, len(directions), worst.pair.may_gain and not is_similarity)
    if not (history.may_gain or history.net_loss()):
        history.asks = [0] * history.first  # A gain that cannot count is not worth asking again.
    return Entry(check, [score for score, _ in asks.values()], worst, tags, history)


def _rank(score: Score) -> tuple[int, float]:
    return score.direction, score.after


def _without_gains_from_faults(run: Run) -> Iterator[Scored]:
    """A base that gave no answer can make up only for a pull request that gave none elsewhere.

    A model that now and then returns nothing then favours no side, and a base that cannot
    answer hides no break.
    """
    lost = (it for it in run.scored if it.faults[1] in LASTING and not it.faults[0])
    credit = Counter(it.pair.prompt for it in lost)
    for scored in run.scored:
        if scored.faults[0] and run.purpose is Purpose.CHANGE:
            if not (credit[scored.pair.prompt] and scored.scores):
                continue
            credit[scored.pair.prompt] -= 1
        yield scored


@dataclass(frozen=True)
class Limits:
    """What a comparison is held to. `policy` and `slices` have only the limits that are written."""

    max_drop: float | None  # None for a migration, which only the policy limits
    policy: Mapping[str, float] = field(default_factory=dict)
    slices: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    fail_on: str = "policy"

    def of(self, check: Check, tag: str = "") -> float:
        if self.fail_on in DIFF_MODES:
            return 0
        own = self.slices.get(tag, {})
        limits = {**DEFAULT_LIMITS, **self.policy, **own}
        if check.is_assertion:
            return limits[check.own_limit]
        if check.kind is Kind.SIMILARITY or self.max_drop is None:
            unlike = 1 - limits["min_equivalence_rate"]
            return min(limits[RATE], unlike, limits.get(check.own_limit, 1))
        return own.get(RATE, min(self.max_drop, self.policy.get(RATE, 1)))

    def scope_of(self, check: Check, tag: str) -> Scope | None:
        """None where the tag's examples are not held to a limit of their own."""
        if self.fail_on in DIFF_MODES:
            return Scope.SLICE if self.fail_on == "any-slice-regression" else None
        if tag in self.slices:
            return Scope.SLICE
        has_only_the_policy = check.kind is Kind.SIMILARITY or check.is_assertion
        return None if has_only_the_policy or self.max_drop is None else Scope.TAG


def groups_of(run: Run, limits: Limits) -> list[Group]:
    """For each blocking check on each prompt: all its examples, and each part that lost some."""
    groups, is_stopped_early = [], run.is_stopped_early
    blocking = (entry for entry in run.entries if entry.check.blocking)
    for (prompt, check), own in grouped(blocking, lambda it: [(it.pair.prompt, it.check)]).items():
        # After an early stop, the limit is still a share of the whole suite.
        unasked = run.sizes[prompt] - len(own) if is_stopped_early else 0
        parts = () if is_stopped_early else _parts(own, check, limits)
        for scope, tag, members in [(Scope.PROMPT, "", own), *parts]:
            for splits in _ways_to_count(members, is_reported=scope is Scope.PROMPT):
                size, limit, passed = len(members), limits.of(check, tag), passing(members)
                groups.append(
                    Group(check, size, limit, splits, scope, prompt, tag, passed, unasked)
                )
    return groups


def _ways_to_count(entries: Sequence[Entry], is_reported: bool) -> Iterator[list[History]]:
    """The split examples, if some lost. A wrong answer that is less wrong mends no broken one.

    So where there is such an answer, those that pass on one side are also counted by themselves.
    """
    splits = [entry for entry in entries if entry.is_split]
    if is_reported or any(-1 in entry.history.asks for entry in splits):
        yield [entry.history for entry in splits]
    if any(entry.fails_on_both_sides and 1 in entry.history.asks for entry in splits):
        flipped = [entry.history for entry in splits if not entry.fails_on_both_sides]
        if any(-1 in history.asks for history in flipped):
            yield flipped


def _parts(
    entries: Sequence[Entry], check: Check, limits: Limits
) -> Iterator[tuple[Scope, str, list[Entry]]]:
    if kept := _without_new(entries):
        yield Scope.KEPT, "", kept
    for tag, tagged in grouped(entries, lambda it: sorted(it.tags)).items():
        if scope := limits.scope_of(check, tag):
            yield scope, tag, tagged
            if kept := _without_new(tagged):
                yield scope, tag, kept
    if limits.fail_on == "regression":
        yield from ((Scope.EXAMPLE, it.pair.example.id, [it]) for it in entries if it.is_split)


def _without_new(entries: Sequence[Entry]) -> list[Entry]:
    """Empty if none is new. New examples would otherwise thin out a break, or make up for it."""
    kept = [entry for entry in entries if not entry.pair.is_new]
    return kept if len(kept) < len(entries) else []


def passing(entries: Sequence[Entry]) -> Passing:
    scores = [score for entry in entries for score in entry.scores]
    return Passing(
        sum(it.before >= 1 for it in scores), sum(it.after >= 1 for it in scores), len(scores)
    )


def grouped[Key](
    entries: Iterable[Entry], keys: Callable[[Entry], Iterable[Key]]
) -> dict[Key, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        for key in keys(entry):
            found[key].append(entry)
    return found
