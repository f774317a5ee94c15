"""An answer, the checks that look at it, and what they say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any, NamedTuple


class Fault(StrEnum):
    """Why an answer is not whole. Only an outage says nothing about the request."""

    OUTAGE = "outage"
    REJECTED = "rejected"
    CUT_OFF = "cut off"
    EMPTY = "empty"


@dataclass(frozen=True, slots=True)
class Answer:
    """`record` is the call as the CLI writes it. Answers of one `batch` were timed together."""

    record: Mapping[str, Any]
    fault: Fault | None = None
    batch: str = ""
    replayed: bool = False

    @property
    def text(self) -> str:
        return str(self.record.get("text", ""))

    @property
    def tool_calls(self) -> list[Any]:
        return list((self.record.get("trace") or {}).get("calls", ()))

    @property
    def cost_usd(self) -> float:
        return float(self.record.get("cost_usd", 0))

    @property
    def error(self) -> str:
        """The fault in the provider's or the command's words, or else in ours."""
        ours = {Fault.CUT_OFF: "output truncated", Fault.EMPTY: "empty answer"}
        return str(self.record.get("error") or (self.fault and ours.get(self.fault)) or "")

    def says_the_same(self, other: Answer) -> bool:
        mine, theirs = (
            (answer.text, [(call["tool_name"], call["arguments"]) for call in answer.tool_calls])
            for answer in (self, other)
        )
        return mine == theirs


@dataclass(frozen=True, slots=True)
class Note:
    """`quoted` comes from a prompt, a suite or a model, and is withheld wherever examples are."""

    text: str = ""
    quoted: str = ""


class Kind(StrEnum):
    PASS_FAIL = "pass/fail"  # each answer is scored by itself, and 1 passes
    PREFERENCE = "preference"  # a judge picks one of the two
    SIMILARITY = "similarity"  # the second answer is like the first, or it is not


@dataclass(frozen=True, eq=False)
class Check:
    """One thing that is asked of the answers. An evaluator can ask two, under one `name`."""

    name: str  # as in the run's files and the `results` output
    title: str  # what a good answer does, as in "matches \d+"
    kind: Kind
    family: str = ""  # its key under `evaluators:`
    axis: str = ""  # the `kind` of its rows in the run's files
    settings: Mapping[str, Any] = field(default_factory=dict)
    blocking: bool = True
    scope: tuple[str, ...] = ("*",)
    own_limit: str = ""  # a key of migration_policy that holds for this check alone
    is_assertion: bool = False  # one break counts, and is never asked again
    excuses_difference: bool = True  # an answer that it finds better may be unlike the base's
    needs_tools: bool = False
    of_expected_tools: bool = False
    migration_ignores_scope: bool = False  # as the CLI does for most of its evaluators

    def applies_to(self, prompt: str) -> bool:
        return any(fnmatchcase(prompt, glob) for glob in self.scope)


# Every suite has this check, so that a cut-off answer counts where only a judge looks.
WHOLE_ANSWER = Check("whole_answer", "is a whole answer", Kind.PASS_FAIL)


@dataclass(frozen=True, slots=True)
class Score:
    """One check on two answers. `direction` is -1 where the second is worse, and 1 for better."""

    check: Check
    before: float = 0.0
    after: float = 0.0
    direction: int = 0
    reason: Note = Note()  # what is wrong with the second answer
    error: str = ""  # why the check could not say
    is_by_position: bool = False  # the judge chose otherwise when the answers changed places

    @property
    def is_mended(self) -> bool:
        """Whether the second answer is better, in a way that excuses its being different."""
        return self.direction > 0 and self.check.excuses_difference and not self.is_by_position

    @classmethod
    def of(cls, check: Check, before: float, after: float, reason: Note) -> Score:
        direction = int(after - before > 1e-9) - int(before - after > 1e-9)
        return cls(check, before, after, direction, reason)


class Passing(NamedTuple):
    """How many of each side's answers pass."""

    before: int = 0
    after: int = 0
    total: int = 0
