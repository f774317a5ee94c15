"""Turns scored pairs into what the rule counts: distinct examples, in groups with a limit each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from evalshift_ci.compare.pairing import Models, Pair, Request
from evalshift_ci.compare.scoring import Scored
from evalshift_ci.errors import Incomplete
from evalshift_ci.project.config import DEFAULT_LIMITS
from evalshift_ci.results import OVERALL, Purpose
from evalshift_ci.rule import Group, History, Ruling, Scope
from evalshift_ci.scores import Check, Fault, Kind, Passing, Score

RATE = "max_overall_regression_rate"
LASTING = (Fault.REJECTED, Fault.CUT_OFF, Fault.EMPTY)

# Rows that send the same requests get the same answers, so they are one example.
Distinct = tuple[str, Request, Request]
Key = TypeVar("Key")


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


@dataclass(eq=False)
class Run:
    """Pairs that are compared for one purpose, and all that has been learned of them."""

    purpose: Purpose
    models: Models
    pairs: Sequence[Pair]
    scored: list[Scored] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    rulings: Sequence[Ruling] = ()
    is_stopped_early: bool = False
    cut_short: Incomplete | None = None  # why asking again did not finish

    def sizes(self) -> Counter[str]:
        """The distinct examples of each prompt, asked or not."""
        return Counter(prompt for prompt, _, _ in set(map(distinct, self.pairs)))

    def unanswered(self) -> list[Pair]:
        """The pairs to which the base never gave a whole answer, for a reason that lasts."""
        answered = {it.pair for it in self.scored if it.faults[0] not in LASTING}
        return list(dict.fromkeys(it.pair for it in self.scored if it.pair not in answered))


def fair_scores(scored: Scored, purpose: Purpose) -> list[Score]:
    """The scores that count. An answer that was mended is bound to be unlike the base's."""
    scores = [it for it in scored.scores if not it.error]
    is_mended = any(it.direction > 0 and it.check.excuses_difference for it in scores)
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
    entries = []
    for (example, check), asks in found.items():
        worst = min(asks.values(), key=lambda ask: _rank(ask[0]))[1]
        # A similarity's later asks are held against the base's first answer, so they start anew.
        numbers = range(1 if check.kind is Kind.SIMILARITY else max(asks) + 1)
        directions = [asks[number][0].direction if number in asks else None for number in numbers]
        history = History(directions, len(directions), worst.pair.may_gain)
        entries.append(Entry(check, [it for it, _ in asks.values()], worst, tags[example], history))
    return entries


def _rank(score: Score) -> tuple[int, float]:
    return score.direction, score.after


def _without_gains_from_faults(run: Run) -> Iterator[Scored]:
    """A base that gave no answer can make up only for a pull request that gave none elsewhere.

    A model that now and then returns nothing then favours no side, and a base that cannot
    answer hides no break.
    """
    credit = sum(it.faults[1] in LASTING and not it.faults[0] for it in run.scored)
    for scored in run.scored:
        if scored.faults[0] and run.purpose is Purpose.CHANGE:
            if not (credit and scored.scores):
                continue
            credit -= 1
        yield scored


@dataclass(frozen=True)
class Limits:
    """What a comparison is held to. `written` has the policy's limits, by slice or as OVERALL."""

    written: Mapping[str, Mapping[str, float]]
    max_drop: float | None  # None for a migration, which only the policy limits
    fail_on: str = "policy"

    def of(self, check: Check, tag: str = OVERALL) -> float:
        if self.fail_on in ("regression", "any-slice-regression"):
            return 0
        overall, own = self.written.get(OVERALL, {}), self.written.get(tag, {})
        policy = {**DEFAULT_LIMITS, **overall, **own}
        if check.is_assertion:
            return policy[check.own_limit]
        if check.kind is Kind.SIMILARITY or self.max_drop is None:
            return min(
                policy[RATE], 1 - policy["min_equivalence_rate"], policy.get(check.own_limit, 1)
            )
        if tag != OVERALL and RATE in own:
            return own[RATE]
        return min(self.max_drop, overall.get(RATE, 1))

    def scope_of(self, tag: str) -> Scope | None:
        if self.fail_on == "any-slice-regression" or tag in self.written:
            return None if self.fail_on == "regression" else Scope.SLICE
        return Scope.TAG if self.fail_on != "regression" and self.max_drop is not None else None


def groups_of(run: Run, limits: Limits) -> list[Group]:
    """For each blocking check on each prompt: all its examples, and those of each tag."""
    groups, sizes = [], run.sizes()
    blocking = (entry for entry in run.entries if entry.check.blocking)
    for (prompt, check), own in grouped(blocking, lambda it: [(it.pair.prompt, it.check)]).items():
        parts = [(Scope.PROMPT, OVERALL, own)]
        # After an early stop, the limit is still a share of the whole suite.
        unasked = sizes[prompt] - len(own) if run.is_stopped_early else 0
        for tag, tagged in grouped([] if unasked else own, lambda it: sorted(it.tags)).items():
            scope = limits.scope_of(tag)
            # A similarity and a trace rule have only the limits that the policy gives them.
            is_unlimited = scope is Scope.TAG and (
                check.kind is Kind.SIMILARITY or check.is_assertion
            )
            parts += [(scope, tag, tagged)] if scope and not is_unlimited else []
        if limits.fail_on == "regression":
            parts += ((Scope.EXAMPLE, it.pair.example.id, [it]) for it in own if it.is_split)
        for scope, tag, members in parts:
            splits = [entry.history for entry in members if entry.is_split]
            if scope is Scope.PROMPT or any(-1 in history.asks for history in splits):
                limit = limits.of(check, tag if scope is Scope.SLICE else OVERALL)
                groups.append(
                    Group(
                        check,
                        len(members),
                        limit,
                        splits,
                        scope,
                        prompt,
                        tag,
                        passing(members),
                        unasked,
                    )
                )
    return groups


def passing(entries: Sequence[Entry]) -> Passing:
    scores = [score for entry in entries for score in entry.scores]
    return Passing(
        sum(it.before >= 1 for it in scores), sum(it.after >= 1 for it in scores), len(scores)
    )


def grouped(
    entries: Iterable[Entry], keys: Callable[[Entry], Iterable[Key]]
) -> dict[Key, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        for key in keys(entry):
            found[key].append(entry)
    return found
