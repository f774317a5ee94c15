"""Seeded models that fail at random, and a judge that errs. They are not language models.

Each answer follows from its label alone, so a simulated job and a real one meet the same luck.
"""

import re
from collections import Counter
from dataclasses import dataclass
from hashlib import blake2b
from threading import Lock

from dev.stand_ins.provider import Call, completion
from dev.stand_ins.server import Reply

BASE, HEAD = "base", "head"
GOOD, BAD = "good", "bad"


def luck(label: str) -> float:
    return int.from_bytes(blake2b(label.encode(), digest_size=6).digest()) / (1 << 48)


@dataclass(frozen=True)
class Scenario:
    """`before` and `after` are the shares of answers that fail, on the base and after the edit."""

    before: float = 0.0
    after: float = 0.0
    coin_toss_every: int = 0
    broken_every: int = 0
    judge_guesses: float = 0.0  # above 0, a judge scores the pairs in place of a pattern
    samples: int = 1

    def answer(self, trial: str, model: str, side: str, example: int, asked_before: int) -> str:
        failing = self.after if side == HEAD else self.before
        if self.coin_toss_every and example % self.coin_toss_every == 0:
            failing = 0.5
        if self.broken_every and example % self.broken_every == 0 and side == HEAD:
            failing = 1.0
        label = f"{trial} {model} {side} {example} {asked_before}"
        return f"{BAD if luck(label) < failing else GOOD} {label}"

    def winner(self, one: str, other: str) -> str | None:
        """The better answer, or None for a tie, in whichever order they are shown."""
        if self.judge_guesses:
            ordered = sorted((one, other))
            if (roll := luck(" ".join(ordered))) < self.judge_guesses:
                return ordered[roll < self.judge_guesses / 2]
        if one.startswith(GOOD) == other.startswith(GOOD):
            return None
        return one if one.startswith(GOOD) else other


class NoisyModels:
    """A provider's script for prompts like "SIDE TRIAL EXAMPLE". Counts each trial's calls."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.calls: Counter[str] = Counter()
        self._asked: Counter[tuple[str, str]] = Counter()
        self._lock = Lock()

    def __call__(self, call: Call) -> Reply:
        with self._lock:
            if shown := re.findall(rf"(?m)^(?:{GOOD}|{BAD}) .*", call.prompt):
                self.calls[shown[0].split()[1]] += 1
                winner = self.scenario.winner(*shown)
                letter = "tie" if winner is None else "AB"[shown.index(winner)]
                return completion(f'{{"winner": "{letter}", "reason": "scripted"}}')
            side, trial, example = call.prompt.split()
            self.calls[trial] += 1
            asked_before = self._asked[call.model, call.prompt]
            self._asked[call.model, call.prompt] += 1
        return completion(self.scenario.answer(trial, call.model, side, int(example), asked_before))
