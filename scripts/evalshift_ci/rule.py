"""The rule for "worse". It only counts: it asks nothing, and words nothing.

A check fails when its pass rate falls by more than the limit, and asking again shows that this is
not chance.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property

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
# With no net loss in this many later asks, a drop was chance.
CLEARING_ASKS = 3
# It takes this many later asks to call a drop steady, or to clear a migration.
LEAST_LATER_ASKS = 2
_ROUNDING = 1e-9


class Scope(StrEnum):
    PROMPT = "prompt"
    KEPT = "kept"  # the examples that the base has too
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
    may_gain: bool = True  # false for a similarity, and where the expected values were edited
    base_varies: bool = False  # for a similarity: the base's second answer was unlike its first

    def answered(self, start: int = 0, end: int | None = None) -> list[int]:
        return [ask for ask in self.asks[start:end] if ask is not None]

    def net_loss(self, end: int | None = None) -> float:
        """The mean over the asks up to `end`."""
        asks = self.answered(0, end)
        loss = -sum(asks) / max(len(asks), 1)
        return 0.0 if self.base_varies or (loss < 0 and not self.may_gain) else loss

    @property
    def vote(self) -> int:
        """What most of its asks say."""
        asks = self.answered()
        lost, won = (2 * asks.count(way) > len(asks) for way in (-1, 1))
        return int(won and self.may_gain) - lost

    def first_loss(self, kind: Kind) -> float:
        """Above 0 for an example that counts as worse, and below 0 for one that is better."""
        return -self.vote if kind is Kind.PREFERENCE else self.net_loss(self.first)

    @property
    def lost_again(self) -> bool:
        """Whether it was worse at first, and its later losses less its wins are over half."""
        later = self.answered(self.first) or self.answered()
        return self.net_loss(self.first) > 0 and -2 * sum(later) > len(later)

    @property
    def is_gain(self) -> bool:
        """Whether it was better at first, and asking again has not shown that to be luck."""
        later = self.answered(self.first)
        return self.net_loss(self.first) < 0 and (not later or sum(later) > 0)

    @property
    def always_lost(self) -> bool:
        return self.asks.count(-1) == len(self.asks) >= MOST_ASKS

    def tested(self, may_ask: bool) -> list[int]:
        """The asks that go into the sign test.

        An example that cannot gain is only looked at because it lost, so its first answers are no
        fair toss of a coin. They count when no others can be had, or when it lost every ask.
        """
        has_later_asks = may_ask and self.first < MOST_ASKS
        is_fair = self.may_gain or not has_later_asks or self.asks.count(-1) >= MOST_ASKS
        return self.answered(0 if is_fair else self.first)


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
    """All that a group's outcome depends on, beside its limit."""

    worse: float  # examples, by their first answers or by a judge's vote
    better: float
    average: float  # worse minus better, over all asks
    losses: int  # in the sign test
    wins: int
    asks: int = 1
    first: int = 1
    mostly_worse: int = 0  # examples that lost most of their asks
    lost_again: int = 0  # examples that were worse at first, and in the later asks too
    confirmed: int = 0  # worse minus better, of the examples that their own asks prove to be so
    always_broke: int = 0  # examples that lost all ten asks, where no other has a real gain
    is_total: bool = False  # every example lost
    is_settled: bool = False  # no further ask would be counted
    has_stopped_losing: bool = False

    @property
    def net(self) -> float:
        return self.worse - self.better

    @property
    def is_steady(self) -> bool:
        """Whether asking again has left the drop just as it was at first."""
        return self.asks >= self.first + LEAST_LATER_ASKS and self.average == self.net

    @cached_property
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
    is_migration: bool = False  # it has failed, so its worse examples are always asked again
    is_diff_mode: bool = False  # a net loss of one confirmed example is then proof enough


def sign_test(losses: int, wins: int) -> float:
    """How often a fair coin would lose at least this many of them."""
    tosses = losses + wins
    ways = total = 1
    for won in range(1, wins + 1):
        ways = ways * (tosses - won + 1) // won
        total += ways
    return total / (1 << tosses)


def count(group: Group, may_ask: bool) -> Counts:
    splits, kind = group.splits, group.check.kind
    first = min((history.first for history in splits), default=1)
    asks = min((len(history.asks) for history in splits), default=1)
    if kind is Kind.PREFERENCE:
        return _count_votes(group, asks, first, may_ask)
    at_first = [history.first_loss(kind) for history in splits]
    if group.check.is_assertion:
        broken = sum(loss > 0 for loss in at_first)
        return Counts(broken, 0, broken, broken, 0, asks, first, lost_again=broken)
    tosses = [(own.count(-1), own.count(1)) for own in (it.tested(may_ask) for it in splits)]
    later = [history.answered(history.first) for history in splits]
    is_well_asked = all(len(own) >= CLEARING_ASKS for own in later)
    has_gain = any(history.is_gain for history in splits)
    awaits_the_base = kind is Kind.SIMILARITY and may_ask and asks == first
    return Counts(
        worse=sum(loss for loss in at_first if loss > 0),
        better=-sum(loss for loss in at_first if loss < 0),
        average=sum(history.net_loss() for history in splits),
        losses=sum(lost for lost, _ in tosses),
        wins=sum(won for _, won in tosses),
        asks=asks,
        first=first,
        mostly_worse=sum(history.vote < 0 for history in splits),
        lost_again=sum(history.lost_again for history in splits),
        confirmed=sum(
            (sign_test(lost, won) < CHANCE) - (sign_test(won, lost) < CHANCE)
            for lost, won in tosses
        ),
        always_broke=0 if has_gain else sum(history.always_lost for history in splits),
        is_total=at_first.count(1.0) == group.size + group.unasked and not awaits_the_base,
        is_settled=asks >= MOST_ASKS,
        has_stopped_losing=is_well_asked and sum(map(sum, later)) >= 0,
    )


def _count_votes(group: Group, asks: int, first: int, may_ask: bool) -> Counts:
    """A judge's taste lasts, so each example is one toss however often it is asked."""
    votes = [history.vote for history in group.splits]
    lost, won = votes.count(-1), votes.count(1)
    is_settled = not (may_ask and any(map(_needs_a_vote, group.splits)))
    return Counts(
        worse=lost,
        better=won,
        average=lost - won,
        losses=lost,
        # A win that is no gain still shows that the judge's losses may be chance.
        wins=sum(2 * it.answered().count(1) > len(it.answered()) for it in group.splits),
        asks=asks,
        first=first,
        mostly_worse=lost,
        lost_again=lost,
        confirmed=lost - won if is_settled else 0,
        is_total=is_settled and lost == group.size + group.unasked,
        is_settled=is_settled,
    )


def _needs_a_vote(history: History) -> bool:
    """The judge sees the answers in both orders, and twice more if it contradicts itself."""
    asked = len(history.asks)
    return asked < 2 or (asked < MOST_JUDGE_ASKS and len(set(history.asks)) > 1)


def decide(group: Group, counts: Counts, bar: float, options: Options) -> Outcome:
    """`bar` is the chance under which a drop is proven. Of `group`, only its limit is read."""
    allowed, is_tag = group.allowed, group.scope is Scope.TAG
    if group.check.is_assertion:
        return Outcome.WORSE if counts.worse > allowed else Outcome.WITHIN
    if counts.is_total and group.size >= TOTAL_LOSS_EXAMPLES and not is_tag:
        return Outcome.WORSE
    # One lucky win elsewhere would be enough to keep the sign test from proving this.
    if counts.always_broke > allowed:
        return Outcome.WORSE
    is_proven = counts.chance < bar
    is_confirmed = options.is_diff_mode and (counts.confirmed > 0 or not options.may_ask)
    drop = _drop(group, counts)
    if (is_proven or is_confirmed) and (drop > allowed or (counts.net > allowed and not is_tag)):
        return Outcome.WORSE
    if options.may_ask and not counts.is_settled:
        is_due = options.is_migration and not is_proven and _may_yet_clear(group, counts)
        if is_due or _is_in_doubt(group, counts):
            return Outcome.ASK_AGAIN
    if is_tag:
        return Outcome.WITHIN
    # Under a limit of 0, the average of one unlucky ask would stay over it for ever.
    if drop > allowed and not counts.has_stopped_losing:
        return Outcome.UNPROVEN
    return Outcome.SMALL_DROP if is_proven else Outcome.WITHIN


def _drop(group: Group, counts: Counts) -> float:
    """What is held against the limit, by all the asks so far."""
    return counts.mostly_worse if group.scope is Scope.TAG else counts.average


def _is_in_doubt(group: Group, counts: Counts) -> bool:
    if counts.worse <= group.allowed or counts.has_stopped_losing:
        return False
    if group.check.kind is Kind.PREFERENCE or counts.is_steady:
        return _drop(group, counts) > group.allowed
    # Lucky gains may hide a break, but less so with each round of asking.
    luck = math.sqrt(counts.worse + counts.better) / (1 + counts.asks - counts.first)
    return _drop(group, counts) + luck > group.allowed


def _may_yet_clear(group: Group, counts: Counts) -> bool:
    """A migration's limits count the worse examples alone, whatever else got better."""
    is_barely_asked = counts.worse > 0 and counts.asks < counts.first + LEAST_LATER_ASKS
    return is_barely_asked or counts.lost_again > group.allowed


def rulings(groups: Sequence[Group], options: Options) -> list[Ruling]:
    """The tests that have too many worse examples share the risk of a false alarm."""
    counted = [(group, count(group, options.may_ask)) for group in groups]
    # A tag that holds all of a prompt's losses and wins is the same test as the prompt's.
    moved = {tuple(group.splits) for group, counts in counted if counts.worse > group.allowed}
    bar = max(CHANCE / max(len(moved), 1), SMALLEST_CHANCE)
    return [Ruling(g, counts, decide(g, counts, bar, options), bar) for g, counts in counted]


def worst(ruled: Iterable[Ruling]) -> Ruling | None:
    """The one that decides, or None if all are within their limits with no proven drop."""

    def rank(ruling: Ruling) -> tuple[object, ...]:
        group = ruling.group
        breadth = -list(Scope).index(group.scope)
        return ruling.outcome, breadth, group.check is not WHOLE_ANSWER, ruling.counts.net

    def matters(ruling: Ruling) -> bool:
        """Asking that was stopped leaves a doubt only while the drop is over the limit."""
        if ruling.outcome is Outcome.ASK_AGAIN:
            return _drop(ruling.group, ruling.counts) > ruling.group.allowed
        return ruling.outcome is not Outcome.WITHIN

    return max(filter(matters, ruled), key=rank, default=None)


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
    if counts.wins or not counts.is_steady:
        return counts.asks + 1
    # It keeps losing, so all the asks that a proof needs go out together.
    missing = math.ceil(-math.log2(ruling.bar)) - counts.losses
    return min(counts.asks + max(math.ceil(missing / counts.worse), 1), MOST_ASKS)


def is_clear_early(ruling: Ruling) -> bool:
    """Whether part of a suite is already worse than all of it may be."""
    group, counts = ruling.group, ruling.counts
    is_over = group.scope is Scope.PROMPT and counts.net > group.allowed
    return is_over and counts.chance < EARLY_CHANCE


def is_chance(ruled: Iterable[Ruling]) -> bool:
    """Whether a migration's loss is unproven, and too few examples lose again for its limit."""
    return all(
        ruling.outcome in (Outcome.WITHIN, Outcome.UNPROVEN)
        and ruling.counts.lost_again <= ruling.group.allowed
        for ruling in ruled
    )
