"""Works through a suite's pairs: the first asks, and then asking again as the rule wants."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from evalshift_ci import rule, runner
from evalshift_ci.cli import failures
from evalshift_ci.compare.counting import Entry, Limits, Run, distinct, fair_scores
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.compare.scoring import Scored, Scorer
from evalshift_ci.digest import digest
from evalshift_ci.errors import Incomplete
from evalshift_ci.results import Purpose
from evalshift_ci.scores import WHOLE_ANSWER, Check, Fault, Kind

# Below this many errors a run finishes, so that its counts are complete.
EARLY_STOP_ERRORS = 100

Item = TypeVar("Item")


class EarlyRed:
    """Watches a large change check for the point at which the rest cannot save it."""

    def __init__(self, run: Run, limits: Limits) -> None:
        self._limits = limits
        self._sizes = run.sizes()
        self._seen: set[object] = set()
        self._counts: Counter[tuple[str, Check, bool]] = Counter()

    def is_clear(self, asks: Sequence[Scored]) -> bool:
        pair, sums = asks[0].pair, Counter[Check]()
        if distinct(pair) in self._seen:
            return False
        self._seen.add(distinct(pair))
        for score in (score for it in asks for score in fair_scores(it, Purpose.CHANGE)):
            sums[score.check] += score.direction
        for check, net in sums.items():
            if (
                net
                and check.blocking
                and check.kind is not Kind.SIMILARITY
                and not check.is_assertion
            ):
                self._counts[pair.prompt, check, net < 0] += 1
                worse, better = (self._counts[pair.prompt, check, way] for way in (True, False))
                if rule.is_clear_early(
                    worse, better, self._limits.of(check) * self._sizes[pair.prompt]
                ):
                    return True
        return False


@dataclass(frozen=True)
class Runner:
    scorer: Scorer
    checks: Sequence[Check]
    samples: int

    async def ask_first(
        self, runs: Sequence[Run], max_error_rate: float, early: Limits | None
    ) -> bool:
        """False if a model gave so many errors that the rest was not asked.

        With `early`, a change check stops as soon as it is clearly over those limits.
        """
        watches = {
            run: EarlyRed(run, early) for run in runs if early and run.purpose is Purpose.CHANGE
        }
        # The order is fixed and shuffled, so that the start of a sorted suite does not mislead.
        work = [
            (run, pair)
            for run in runs
            for pair in (
                sorted(run.pairs, key=lambda it: digest(it.example.id)) if watches else run.pairs
            )
        ]
        errors: Counter[str] = Counter()
        most_errors = max(EARLY_STOP_ERRORS, max_error_rate * len(work) * self.samples)
        # Where there is a base, a request that is refused is an answer that got worse.
        has_base = any(run.purpose is Purpose.CHANGE for run in runs)
        counted = (Fault.OUTAGE,) if has_base else (Fault.OUTAGE, Fault.REJECTED)

        async def ask(item: tuple[Run, Pair]) -> bool:
            run, pair = item
            is_migration = run.purpose is Purpose.MIGRATION
            checks = [
                check
                for check in self.checks
                if check.applies_to(pair.prompt) or (is_migration and check.migration_ignores_scope)
            ]
            asks = await _all(self.scorer.ask(pair, n, checks) for n in range(self.samples))
            run.scored += asks
            for it in asks:
                sides = dict(zip((pair.before, pair.after), it.faults, strict=True))
                errors.update(request.model for request, fault in sides.items() if fault in counted)
            if run in watches and watches[run].is_clear(asks):
                run.is_stopped_early = True
                return True
            return max(errors.values(), default=0) > most_errors

        try:
            await self._each("Asking", work, ask)
        finally:
            for run in runs:
                order = {pair: number for number, pair in enumerate(run.pairs)}
                run.scored.sort(key=lambda it: order[it.pair])
                run.is_stopped_early &= len(run.scored) < len(run.pairs) * self.samples
        return max(errors.values(), default=0) <= most_errors

    async def ask_again(self, run: Run, options: rule.Options) -> None:
        """Goes on until the rule has decided, or one group is proven worse."""
        groups = [ruling.group for ruling in run.rulings]
        entries = {entry.history: entry for entry in run.entries}
        outage = None
        while not run.cut_short and all(it.outcome is not rule.Outcome.WORSE for it in run.rulings):
            if not (wanted := rule.next_asks(run.rulings)):
                run.cut_short = outage  # What stays unproven may only lack the asks that were lost.
                return
            try:
                asks = {entries[history]: length for history, length in wanted.items()}
                outage = await self._one_round(asks) or outage
            except Incomplete as stop:
                run.cut_short = stop
            run.rulings = rule.rulings(groups, options)

    async def _one_round(self, wanted: dict[Entry, int]) -> Incomplete | None:
        """Raises if most of its asks got no answer, and returns the reason if some did."""
        work: defaultdict[tuple[Pair, int], list[Entry]] = defaultdict(list)
        for entry, length in wanted.items():
            for ask in range(len(entry.history.asks), length):
                work[entry.pair, ask].append(entry)
        found: dict[tuple[Entry, int], int | None] = {}
        errors = []

        async def ask_one(item: tuple[Pair, int]) -> bool:
            (pair, ask), entries = item, work[item]
            checks = [it.check for it in entries if it.check.kind is not Kind.SIMILARITY]
            scored = await self.scorer.ask(pair, ask, [c for c in checks if c is not WHOLE_ANSWER])
            directions = {it.check: it.direction for it in scored.scores if not it.error}
            for entry in entries:
                if entry.check.kind is Kind.SIMILARITY:
                    found[entry, ask] = await self._against_first(entry, scored)
                else:
                    found[entry, ask] = directions.get(entry.check, 0)
            outages = [it.error for it in scored.answers if it.fault is Fault.OUTAGE]
            if failed := outages or [it.error for it in scored.scores if it.error]:
                errors.append(failed[0])
                found.update(((entry, ask), None) for entry in entries)
            return False

        try:
            await self._each("Asking again", list(work), ask_one)
        finally:
            for entry in wanted:
                while (entry, len(entry.history.asks)) in found:
                    entry.history.asks.append(found[entry, len(entry.history.asks)])
        outage = Incomplete(*failures.diagnosis(errors[0])) if errors else None
        if outage and len(errors) > max(len(work) / 2, 1):
            raise outage
        return outage

    async def _against_first(self, entry: Entry, again: Scored) -> int:
        """Lost if only the new answer is unlike the base's first, and won if only the base's is."""
        differs = []
        for answer in again.answers:
            answers = entry.worst.answers[0], answer
            compared = (
                []
                if answer.fault
                else (await self.scorer.compare(entry.pair, answers, again.ask, [entry.check]))[0]
            )
            differs.append(bool(answer.fault) or any(score.direction < 0 for score in compared))
        if again.ask == 1 and again.faults[0] is not Fault.OUTAGE:
            entry.history.base_varies = differs[0]
        return differs[0] - differs[1]

    async def _each(
        self, title: str, items: Sequence[Item], do: Callable[[Item], Awaitable[bool]]
    ) -> None:
        """Keeps every slot busy, until `do` returns true or raises. Calls in flight are awaited."""
        asker, waiting = self.scorer.asker, iter(items)
        stops: list[Exception | None] = []

        async def work(progress: Callable[[float], None]) -> None:
            while not stops and (item := next(waiting, None)) is not None:
                try:
                    if await do(item):
                        stops.append(None)
                except Exception as error:
                    stops.append(error)
                progress(asker.spend.live_usd)

        with runner.progress(title, len(items)) as progress:
            await asyncio.gather(*(work(progress) for _ in range(asker.concurrency)))
            await asker.finish()
        for error in filter(None, stops):
            raise error


async def _all(asks: Iterable[Awaitable[Scored]]) -> list[Scored]:
    first, *others = asks
    return list(await asyncio.gather(first, *others)) if others else [await first]
