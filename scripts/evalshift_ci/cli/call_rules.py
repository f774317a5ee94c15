"""What the helper tells `calls`, in the CLI's process, about one command."""

from dataclasses import dataclass
from enum import StrEnum

VARIABLE = "EVALSHIFT_ACTION_CALL_RULES"
# `evalshift run` asks two models. This one is never called, and its name passes for a tool user's.
NO_MODEL = "none/gemini-none"
STALLED = "not asked: the provider stalled"
OVER_CAP = "not asked: over the cost cap"


class Purpose(StrEnum):
    PROBE = "probe"
    ANSWER = "answer"
    SCORE = "score"
    EXPLAIN = "explain"


@dataclass(frozen=True)
class Rules:
    """`ledger` gets the cost of each call that is not an answer, and why one was not made."""

    purpose: str
    stall_seconds: float
    budget: float | None
    ledger: str
    memo: str
    setup: str
    draw: int


class FirstCall(BaseException):
    """Ends a probe: the CLI has accepted the config, the suite and the keys."""
