"""The rule for "worse". It only counts: it asks nothing, and words nothing.

A check fails when its pass rate falls by more than the limit, and asking again shows that this is
not chance.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from statistics import fmean

from evalshift_ci.scores import WHOLE_ANSWER, Check, Kind, Passing

MOST_ASKS = 10
MOST_JUDGE_ASKS = 4
CHANCE = 0.005
# Ten losses in a row meet this, so one example that always breaks is always proven.
SMALLEST_CHANCE = 0.001
EARLY_CHANCE = 0.0001
EARLY_STOP_EXAMPLES = 100
TOTAL_LOSS_EXAMPLES = 5
SMALLEST_TAG = 3
# The second and third ask give a drop half an example of slack, as one lucky ask can hide it.
SLACK, SLACK_ASKS = 0.5, 3
_ROUNDING = 1e-9


class Scope(StrEnum):
    PROMPT = "prompt"
    SLICE = "slice"  # a tag with a limit of its own
    TAG = "tag"  # any other tag
    EXAMPLE = "example"


class Outcome(IntEnum):
    """From best to worst."""

    WITHIN = 0
    SMALL_DROP = 1  # proven, but within the limit
    UNPROVEN = 2  # over the limit, but it may be chance
    ASK_AGAIN = 3
    WORSE = 4


@dataclass(eq=False, slots=True)
class History:
    """How one example did under one check in each ask: -1 lost, 1 won, 0 tied, None no answer.

    For a similarity, a later ask is lost when only the new answer is unlike the base's first one,
    and won when only the base's own is.
    """

    asks: list[int | None]
    first: int = 1  # how many of them every example got
    may_gain: bool = True
    base_varies: bool = False  # for a similarity: the base's second answer was unlike its first

    def net_loss(self, end: int | None = None) -> float:
        """The mean over the asks up to `end`."""
        loss = -fmean([ask for ask in self.asks[:end] if ask is not None] or [0])
        return 0.0 if self.base_varies or (loss < 0 and not self.may_gain) else loss

    @property
    def vote(self) -> int:
        """What most of its asks say."""
        lost, won = (2 * self.asks.count(way) > len(self.asks) for way in (-1, 1))
        return int(won and self.may_gain) - lost

    def first_loss(self, kind: Kind) -> float:
        """Above 0 for an example that counts as worse, and below 0 for one that is better."""
        return -self.vote if kind is Kind.PREFERENCE else self.net_loss(self.first)

    @property
    def lost_again(self) -> bool:
        later = self.asks[self.first :]
        return self.net_loss(self.first) > 0 and 2 * later.count(-1) >= len(later)


@dataclass(frozen=True)
class Group:
    """Examples that one limit holds for, under one check. Those that tied are only counted."""

    check: Check
    size: int
    limit: float  # a share of the examples, or for an assertion a number of them
    splits: Sequence[History] = field(repr=False)
    scope: Scope = Scope.PROMPT
    prompt: str = ""
    tag: str = ""
    passing: Passing = Passing()
    unasked: int = 0  # examples that an early stop has spared

    @property
    def allowed(self) -> float:
        """How many more examples may be worse than better."""
        if self.check.is_assertion:
            return self.limit
        if self.scope is Scope.TAG:
            return max(self.size / 2, SMALLEST_TAG - 1)
        return self.limit * (self.size + self.unasked) + _ROUNDING


@dataclass(frozen=True)
class Counts:
    """`worse` and `better` are examples, by their first answers. `losses` and `wins` are tested."""

    worse: float
    better: float
    average: float  # worse minus better, over all asks
    losses: int
    wins: int
    asks: int = 1
    first: int = 1
    later: int = 0  # losses minus wins after the first answers
    is_total: bool = False  # every example lost
    is_settled: bool = False  # no further ask would be counted

    @property
    def net(self) -> float:
        return self.worse - self.better

    @property
    def chance(self) -> float:
        return sign_test(self.losses, self.wins)


@dataclass(frozen=True)
class Ruling:
    group: Group
    counts: Counts
    outcome: Outcome
    bar: float = CHANCE


@dataclass(frozen=True)
class Options:
    may_ask: bool = True
    least_asks: int = 0  # a migration's failure is always asked again, whatever the counts
    trusts_votes: bool = False  # in the diff modes, one example that a judge twice finds worse


def sign_test(losses: int, wins: int) -> float:
    """How often a fair coin would lose at least this many of them."""
    tosses = losses + wins
    ways = total = 1
    for won in range(1, wins + 1):
        ways = ways * (tosses - won + 1) // won
        total += ways
    return total / (1 << tosses)


def count(group: Group, may_ask: bool = False) -> Counts:
    splits, kind = group.splits, group.check.kind
    first = min((history.first for history in splits), default=1)
    asks = min((len(history.asks) for history in splits), default=1)
    if kind is Kind.PREFERENCE:
        votes = [history.vote for history in splits]
        lost, won = votes.count(-1), votes.count(1)
        is_total, is_settled = lost == group.size, not any(map(_needs_a_vote, splits))
        net = lost - won
        return Counts(lost, won, net, lost, won, asks, first, net, is_total, is_settled)
    at_first = [history.net_loss(history.first) for history in splits]
    # An unlike first answer is no toss of a coin: nothing was seen that could have won.
    untested = int(kind is Kind.SIMILARITY and (may_ask or asks > 1))
    losses = wins = later = 0
    for history in splits:
        lost, won = (history.asks[untested:].count(way) for way in (-1, 1))
        losses += lost
        wins += won if history.may_gain else min(won, lost)
        later -= sum(filter(None, history.asks[history.first :]))
    return Counts(
        worse=sum(loss for loss in at_first if loss > 0),
        better=-sum(loss for loss in at_first if loss < 0),
        average=sum(history.net_loss() for history in splits),
        losses=losses,
        wins=wins,
        asks=asks,
        first=first,
        later=later,
        is_total=at_first.count(1.0) == group.size and asks > untested,
        is_settled=asks >= MOST_ASKS,
    )


def _needs_a_vote(history: History) -> bool:
    """The judge sees the answers in both orders, and twice more if it contradicts itself."""
    asked = len(history.asks)
    return asked < 2 or (asked < MOST_JUDGE_ASKS and len(set(history.asks)) > 1)


def decide(group: Group, counts: Counts, bar: float, options: Options) -> Outcome:
    allowed, is_tag = group.allowed, group.scope is Scope.TAG
    if group.check.is_assertion:
        broken = sum(history.net_loss() > 0 for history in group.splits)
        return Outcome.WORSE if broken > allowed else Outcome.WITHIN
    is_proven = counts.chance < bar
    if options.trusts_votes and group.check.kind is Kind.PREFERENCE:
        is_proven |= counts.is_settled or not options.may_ask
    drop = counts.average if is_tag else max(counts.net, counts.average)
    is_total = counts.is_total and group.size >= TOTAL_LOSS_EXAMPLES and not is_tag
    if is_total or (is_proven and drop > allowed):
        return Outcome.WORSE
    if options.may_ask and not counts.is_settled:
        is_due = counts.asks < options.least_asks and counts.worse and not is_proven
        if is_due or _is_in_doubt(group, counts):
            return Outcome.ASK_AGAIN
    if is_tag:
        return Outcome.WITHIN
    if counts.average > allowed and not _has_stopped_losing(counts):
        return Outcome.UNPROVEN
    return Outcome.SMALL_DROP if counts.chance < bar else Outcome.WITHIN


def _is_in_doubt(group: Group, counts: Counts) -> bool:
    if group.check.kind is Kind.PREFERENCE:
        return counts.net > group.allowed
    if counts.asks == counts.first:
        # Gains that are within chance may hide a break.
        luck = math.sqrt(counts.worse + counts.better)
        return counts.worse > group.allowed and counts.net + luck > group.allowed
    slack = SLACK if counts.asks <= SLACK_ASKS else 0
    is_over = counts.worse > group.allowed and counts.average + slack > group.allowed
    return is_over and not _has_stopped_losing(counts)


def _has_stopped_losing(counts: Counts) -> bool:
    """Under a limit of 0 the average of one unlucky ask would stay over it for ever."""
    return counts.asks >= counts.first + SLACK_ASKS and counts.later <= 0


def rulings(groups: Sequence[Group], options: Options) -> list[Ruling]:
    """The groups that have too many worse examples share the risk of a false alarm."""
    counted = [(group, count(group, options.may_ask)) for group in groups]
    moved = sum(counts.worse > group.allowed for group, counts in counted)
    bar = max(CHANCE / max(moved, 1), SMALLEST_CHANCE)
    return [Ruling(g, counts, decide(g, counts, bar, options), bar) for g, counts in counted]


def worst(ruled: Iterable[Ruling]) -> Ruling | None:
    """The one that decides, or None if all are within their limits with no proven drop."""

    def rank(ruling: Ruling) -> tuple[object, ...]:
        group, outcome = ruling.group, ruling.outcome
        return (
            outcome,
            -list(Scope).index(group.scope),
            group.check is not WHOLE_ANSWER,
            ruling.counts.net,
        )

    def is_cleared(ruling: Ruling) -> bool:
        """Asking that was stopped leaves a doubt only while the drop is over the limit."""
        is_over = (
            ruling.counts.average > ruling.group.allowed and ruling.group.scope is not Scope.TAG
        )
        return ruling.outcome is Outcome.WITHIN or (
            ruling.outcome is Outcome.ASK_AGAIN and not is_over
        )

    return max((it for it in ruled if not is_cleared(it)), key=rank, default=None)


def next_asks(ruled: Iterable[Ruling]) -> dict[History, int]:
    """How many asks each history is to have after the next round."""
    wanted: dict[History, int] = {}
    for ruling in ruled:
        if ruling.outcome is Outcome.ASK_AGAIN:
            for history in ruling.group.splits:
                wanted[history] = max(wanted.get(history, 0), _next_length(ruling, history))
    return {history: length for history, length in wanted.items() if length > len(history.asks)}


def _next_length(ruling: Ruling, history: History) -> int:
    counts, asked = ruling.counts, len(history.asks)
    if ruling.group.check.kind is Kind.PREFERENCE:
        return min(2 * asked, MOST_JUDGE_ASKS) if _needs_a_vote(history) else asked
    if counts.asks < SLACK_ASKS or counts.wins or counts.average < counts.net:
        return counts.asks + 1
    # It has lost every time, so all the asks that a proof needs go out together.
    missing = math.ceil(-math.log2(ruling.bar)) - counts.losses
    return min(counts.asks + max(math.ceil(missing / counts.worse), 1), MOST_ASKS)


def is_clear_early(worse: int, better: int, allowed: float) -> bool:
    """Whether part of a suite is already worse than all of it may be."""
    return worse - better > allowed + _ROUNDING and sign_test(worse, better) < EARLY_CHANCE


def is_chance(ruled: Iterable[Ruling]) -> bool:
    """Whether a migration's loss is unproven, and too few examples lose again for its limit."""
    return all(
        ruling.outcome in (Outcome.WITHIN, Outcome.UNPROVEN)
        and sum(history.lost_again for history in ruling.group.splits) <= ruling.group.allowed
        for ruling in ruled
    )
