"""The CLI's scores and verdict for one prompt and one evaluator, without its processes and files.

It follows `evalshift_cli/analysis`. `noise --real` checks it against the CLI, trial by trial.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import NormalDist
from types import SimpleNamespace

from dev.stand_ins.noisy import GOOD, Scenario
from evalshift_ci.cli.asking import Answer, Request
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.compare.scores import JUDGE
from evalshift_ci.job.project import Row
from evalshift_ci.results import OVERALL, Budget, Decision

PROMPT, EVALUATOR = "reply", "quality"
# The rate limits of `evalshift init`'s stricter profiles.
POLICY = {"max_overall_regression_rate": 0.03, "min_equivalence_rate": 0.95}
_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(0.975)
_SOUND = Answer({"error": None, "finish_reason": "stop", "trace": None, "text": "text"}, "")


def sample_scores(scenario: Scenario, before: str, after: str) -> tuple[float, float]:
    if not scenario.judge_guesses:
        return float(before.startswith(GOOD)), float(after.startswith(GOOD))
    winner = scenario.winner(before, after)
    return (0.5, 0.5) if winner is None else (float(winner == before), float(winner == after))


def score_row(scenario: Scenario, example: str, samples: Sequence[tuple[float, float]]) -> Row:
    before, after = (sum(side) / len(samples) for side in zip(*samples, strict=True))
    return {
        "prompt_id": PROMPT,
        "example_id": example,
        "evaluator_name": EVALUATOR,
        "kind": JUDGE if scenario.judge_guesses else "structural",
        "source_score": before,
        "target_score": after,
        "delta": after - before,
        "blocking": True,
        "error": None,
        "metadata": {},
    }


def decide(deltas: Sequence[float], total: int) -> Decision:
    """`deltas` may leave out the pairs that tie."""
    worse = sum(delta < 0 for delta in deltas)
    rate, (low, high) = worse / total, _wilson(worse, total)
    (ceiling, most), (floor, least) = POLICY.items()
    over, under = rate > most, 1 - rate < least
    budgets = (
        Budget(ceiling, OVERALL, rate, most, not over, not over or low > most, (low, high), total),
        Budget(
            *(floor, OVERALL, 1 - rate, least, not under),
            *(not under or 1 - low < least, (1 - high, 1 - low), total),
        ),
    )
    drop = _significant_drop([delta for delta in deltas if delta], total)
    if any(row.confirmed_breach for row in budgets) or drop > 0.5:
        status = "fail"
    else:
        status = "inconclusive" if over or under else "conditional_pass" if drop else "pass"
    return Decision(status, "run_policy", budgets=budgets)


def _wilson(count: int, total: int) -> tuple[float, float]:
    share, pull = count / total, _Z**2 / total
    margin = _Z * math.sqrt((share * (1 - share) + pull / 4) / total)
    return (share + pull / 2 - margin) / (1 + pull), (share + pull / 2 + margin) / (1 + pull)


def _significant_drop(deltas: Sequence[float], total: int) -> float:
    """The effect size of a drop that Wilcoxon's test finds at 5%, else 0."""
    mean = sum(deltas) / total
    variance = (sum(delta**2 for delta in deltas) - total * mean**2) / (total - 1)
    if mean >= 0 or variance < 1e-12:
        return 0.0
    ranks, below = {}, 0
    for size, count in sorted(Counter(map(abs, deltas)).items()):
        ranks[size], below = below + (count + 1) / 2, below + count
    signed = [math.copysign(ranks[abs(delta)], delta) for delta in deltas]
    p_value = 2 * _NORMAL.cdf(-abs(sum(signed)) / math.hypot(*signed))
    return -mean / math.sqrt(variance) if p_value < 0.05 else 0.0


class ModelledBench:
    """As much of a `Bench` and its `Asker` as the recheck uses. A body is "SIDE EXAMPLE"."""

    def __init__(self, scenario: Scenario, trial: str) -> None:
        self.scenario, self.trial = scenario, trial
        evaluator = SimpleNamespace(name=EVALUATOR, applies_to=lambda _prompt: True)
        self.asker, self.project = self, SimpleNamespace(evaluators=[evaluator], prompts=[PROMPT])
        self.answers: dict[Request, Answer] = defaultdict(lambda: _SOUND)
        self._redrawn: dict[Request, str] = {}
        self._redraws: Counter[tuple[str, str]] = Counter()
        self._judged_again: set[Pair] = set()
        self._written: Sequence[Pair] = ()

    @property
    def added_calls(self) -> int:
        return len(self._redrawn) + len(self._judged_again)

    def ask(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if request.draw and request not in self._redrawn:
                asked_before = self.scenario.samples + self._redraws[request.model, request.body]
                self._redraws[request.model, request.body] += 1
                self._redrawn[request] = self._answer(request, asked_before)

    def sides(self, pair: Pair) -> tuple[Answer, Answer]:
        return _SOUND, _SOUND

    def write(self, pairs: Sequence[Pair], **_state: object) -> Path:
        self._written = pairs
        return Path()

    def score(self, _directory: Path, _evaluators: object, draw: int = 0) -> list[Row]:
        if draw and self.scenario.judge_guesses:
            self._judged_again.update(self._written)
        samples = defaultdict(list)
        for pair in self._written:
            texts = map(self._text, (pair.before, pair.after))
            samples[pair.example].append(sample_scores(self.scenario, *texts))
        return [score_row(self.scenario, example, own) for example, own in samples.items()]

    def _text(self, request: Request) -> str:
        return self._redrawn[request] if request.draw else self._answer(request, request.sample)

    def _answer(self, request: Request, asked_before: int) -> str:
        side, example = request.body.split()
        return self.scenario.answer(self.trial, request.model, side, int(example), asked_before)
