"""Seeded models that pass each example with a given chance. They are not language models.

Each answer follows from its label alone, so a simulated job and a real one meet the same luck.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b

from dev.stand_ins.provider import Call, completion
from dev.stand_ins.server import Reply

BASE, HEAD = "base", "head"

Chances = Sequence[float]


def luck(label: str) -> float:
    return int.from_bytes(blake2b(label.encode(), digest_size=6).digest()) / (1 << 48)


@dataclass(frozen=True)
class Trial:
    """One pull request. By prompt, each check has every example's chance on both sides."""

    name: str
    chances: Mapping[str, Sequence[tuple[Chances, Chances]]]

    def passes(self, model: str, side: str, prompt: str, example: int, ask: int) -> list[bool]:
        label = f"{self.name} {model} {side} {prompt} {example} {ask}"
        return [
            luck(f"{label} {check}") < sides[side == HEAD][example]
            for check, sides in enumerate(self.chances[prompt])
        ]

    def preferred(self, example: int) -> str:
        """The side that the judge picks every time. It never calls a tie."""
        return BASE if luck(f"{self.name} {example}") < 0.5 else HEAD


class NoisyModels:
    """A provider's script for prompts like "SIDE PROMPT TRIAL EXAMPLE", sent one at a time."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.calls: Counter[str] = Counter()  # by trial
        self._trials = {trial.name: trial for trial in trials}
        self._asked: Counter[tuple[str, str]] = Counter()

    def __call__(self, call: Call) -> Reply:
        shown = re.findall(rf"({BASE}|{HEAD}) (\S+) (\S+) (\d+)", call.prompt)
        side, prompt, name, example = shown[0]
        trial = self._trials[name]
        self.calls[name] += 1
        if len(shown) == 2:
            winner = "A" if side == trial.preferred(int(example)) else "B"
            return completion(f'{{"winner": "{winner}"}}')
        ask = self._asked[call.model, call.prompt]
        self._asked[call.model, call.prompt] += 1
        passes = trial.passes(f"openai/{call.model}", side, prompt, int(example), ask)
        marks = (f"pass{check}" for check, has_passed in enumerate(passes) if has_passed)
        return completion(" ".join([call.prompt, *marks]))
