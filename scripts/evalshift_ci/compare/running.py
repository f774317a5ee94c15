"""Works through a suite's pairs: the first asks, and then asking again as the rule wants."""

import asyncio
import math
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from evalshift_ci import rule, runner
from evalshift_ci.cli import failures
from evalshift_ci.compare.counting import Entry, Limits, Run, entries_of, groups_of
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.compare.scoring import Scored, Scorer
from evalshift_ci.digest import digest
from evalshift_ci.errors import Incomplete
from evalshift_ci.results import Purpose
from evalshift_ci.scores import WHOLE_ANSWER, Check, Fault, Kind, Score

# Below this many errors a run finishes, so that its counts are complete.
EARLY_STOP_ERRORS = 100


class EarlyStop:
    """Watches large change checks for the point at which the rest cannot save one."""

    def __init__(self, limits: Limits, options: rule.Options) -> None:
        self._limits, self._options = limits, options
        self._net_losses: Counter[tuple[Run, str, Check]] = Counter()
        self._next_look = -math.log2(rule.EARLY_CHANCE)  # Fewer losses could prove nothing.

    def is_due(self, run: Run, asks: Sequence[Scored]) -> bool:
        """A look counts all that was asked, so it waits for a tenth more losses than the last."""
        for scored in asks:
            for score in (it for it in scored.scores if it.direction and it.check.blocking):
                self._net_losses[run, scored.pair.prompt, score.check] -= score.direction
        most = max(self._net_losses.values(), default=0)
        if most < self._next_look:
            return False
        self._next_look = 1.1 * most
        return True

    def is_clear(self, run: Run) -> bool:
        run.entries = entries_of(run)
        rulings = rule.rulings(groups_of(run, self._limits), self._options)
        return any(map(rule.is_clear_early, rulings))


@dataclass(frozen=True)
class Runner:
    scorer: Scorer
    checks: Sequence[Check]
    samples: int

    async def ask_first(
        self, runs: Sequence[Run], max_error_rate: float, early: EarlyStop | None = None
    ) -> bool:
        """False if a model gave so many errors that the rest was not asked."""
        # An order that is fixed but shuffled keeps the start of a sorted suite from misleading.
        work = deque(
            (run, pair)
            for run in runs
            for pair in (sorted(run.pairs, key=_shuffled) if early else run.pairs)
        )
        errors: Counter[str] = Counter()
        most_errors = max(EARLY_STOP_ERRORS, max_error_rate * len(work) * self.samples)
        # Where there is a base, a request that is refused is an answer that got worse.
        has_base = any(run.purpose is Purpose.CHANGE for run in runs)
        counted = (Fault.OUTAGE,) if has_base else (Fault.OUTAGE, Fault.REJECTED)

        def has_too_many_errors() -> bool:
            return max(errors.values(), default=0) > most_errors

        async def ask(item: tuple[Run, Pair]) -> bool:
            run, pair = item
            checks = self._checks_for(run, pair)
            asking = (self.scorer.ask(pair, number, checks) for number in range(self.samples))
            asks = await asyncio.gather(*asking)
            run.scored += asks
            for it in asks:
                sides = dict(zip((pair.before, pair.after), it.faults, strict=True))
                errors.update(request.model for request, fault in sides.items() if fault in counted)
            is_clear = early and early.is_due(run, asks) and early.is_clear(run)
            return is_clear or has_too_many_errors()

        while work:
            await self._each("Asking", work, ask)
            # The calls that were still in flight can undo an early stop, and then asking goes on.
            if has_too_many_errors() or (work and early and any(map(early.is_clear, runs))):
                break
        for run in runs:
            order = {pair: number for number, pair in enumerate(run.pairs)}
            run.scored.sort(key=lambda it: order[it.pair])
            run.entries = entries_of(run)
        return not has_too_many_errors()

    def _checks_for(self, run: Run, pair: Pair) -> list[Check]:
        is_migration = run.purpose is Purpose.MIGRATION
        return [
            check
            for check in self.checks
            if check.applies_to(pair.prompt) or (is_migration and check.migration_ignores_scope)
        ]

    async def decide(
        self, runs: Sequence[Run], limits: Limits, options: rule.Options, until_red: bool = True
    ) -> None:
        """With `until_red`, nothing more is asked once one of the runs is proven worse."""
        for run in runs:
            run.rulings = rule.rulings(groups_of(run, limits), options)
        for run in runs:
            if not (until_red and any(other.is_worse for other in runs)):
                await self._ask_again(run, options)

    async def _ask_again(self, run: Run, options: rule.Options) -> None:
        """Goes on until the rule has decided, or one group is proven worse."""
        groups = [ruling.group for ruling in run.rulings]
        entries = {entry.history: entry for entry in run.entries}
        outage = None
        while not run.cut_short and not run.is_worse:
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
        errors: list[str] = []

        async def ask_one(item: tuple[Pair, int]) -> bool:
            (pair, ask), entries = item, work[item]
            checks = [it.check for it in entries if it.check.kind is not Kind.SIMILARITY]
            scored = await self.scorer.ask(pair, ask, [c for c in checks if c is not WHOLE_ANSWER])
            failed = _errors(scored)
            directions = {it.check: it.direction for it in scored.scores}
            for entry in entries:
                if entry.check.kind is Kind.SIMILARITY and not failed:
                    directions[entry.check] = await self._against_first(entry, scored, failed)
            errors.extend(failed[:1])
            for entry in entries:
                found[entry, ask] = None if failed else directions.get(entry.check, 0)
            return False

        try:
            await self._each("Asking again", deque(work), ask_one)
        finally:
            for entry in wanted:
                while (entry, len(entry.history.asks)) in found:
                    entry.history.asks.append(found[entry, len(entry.history.asks)])
        outage = Incomplete(*failures.diagnosis(errors[0])) if errors else None
        if outage and len(errors) > max(len(work) / 2, 1):
            raise outage
        return outage

    async def _against_first(self, entry: Entry, again: Scored, failed: list[str]) -> int:
        """Lost if only the new answer is unlike the base's first, and won if only the base's is.

        Why an answer could not be compared is added to `failed`.
        """
        differs = []
        for answer in again.answers:
            scores: list[Score] = []
            if not answer.fault:
                answers = entry.worst.answers[0], answer
                scores, _ = await self.scorer.compare(entry.pair, answers, again.ask, [entry.check])
            failed += (score.error for score in scores if score.error)
            differs.append(bool(answer.fault) or any(score.direction < 0 for score in scores))
        if again.ask == 1 and not failed:
            entry.history.base_varies = differs[0]
        return differs[0] - differs[1]

    async def _each[Item](
        self, title: str, waiting: deque[Item], do: Callable[[Item], Awaitable[bool]]
    ) -> None:
        """Keeps every slot busy, until `do` returns true or raises. Calls in flight are awaited."""
        asker = self.scorer.asker
        stops: list[Exception | None] = []

        async def work(progress: Callable[[float], None]) -> None:
            while waiting and not stops:
                try:
                    if await do(waiting.popleft()):
                        stops.append(None)
                except Exception as error:
                    stops.append(error)
                progress(asker.spend.live_usd)

        with runner.progress(title, len(waiting)) as progress:
            await asyncio.gather(*(work(progress) for _ in range(asker.concurrency)))
            await asker.finish()
        for error in filter(None, stops):
            raise error


def _shuffled(pair: Pair) -> str:
    return digest(pair.example.id)


def _errors(scored: Scored) -> list[str]:
    """Why an ask says nothing: an outage, a refusal of both sides, or a check that failed."""
    if scored.faults == (Fault.REJECTED, Fault.REJECTED):
        return [scored.answers[1].error]
    outages = [answer.error for answer in scored.answers if answer.fault is Fault.OUTAGE]
    return outages or [score.error for score in scored.scores if score.error]
