"""Errors that carry a cause and a fix."""

import errno
import traceback
from collections.abc import Sequence
from pathlib import Path

from evalshift_ci.redaction import redact


class ActionError(Exception):
    """Something the user has to know about: what happened and what to do.

    `evidence` is a provider's or the CLI's own text. It can quote the suite, so it is kept
    apart from our words and withheld wherever examples are.
    """

    repeats = False

    def __init__(self, cause: str, fix: str = "", evidence: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.evidence = evidence

    @property
    def explanation(self) -> str:
        """All of it, for the maintenance scripts, which withhold nothing."""
        return "\n".join(filter(None, [self.cause, self.evidence, self.fix]))


class Refusal(ActionError):
    """An error that every further suite would run into as well."""

    repeats = True


class Incomplete(ActionError):
    """A run that measured too little, which `fail-on: never` lets through."""

    def __init__(
        self, cause: str, fix: str = "", evidence: str = "", repeats: bool = False
    ) -> None:
        super().__init__(cause, fix, evidence)
        self.repeats = repeats


class Stop(Refusal):
    """A refusal that replaces an earlier comment but starts none."""


class PlanDenied(Refusal):
    """Hosted EvalShift answered the preflight with 402."""

    def __init__(self, cause: str, details: Sequence[tuple[str, str]], upgrade_url: str) -> None:
        super().__init__(cause, f"Upgrade: {upgrade_url}" if upgrade_url else "")
        self.details = details
        self.upgrade_url = upgrade_url


class Cancelled(KeyboardInterrupt):
    """The runner cancelled the job. Neither `except Exception` nor asyncio swallows this kind."""


CANCELLED = Stop("the job was cancelled", "Re-run it.")
ABANDONED = ActionError(
    "the action ended without a result: setting up Python failed, or its process was killed",
    "See the failed step in the job's log, and check 'python-version'.",
)


def as_problem(error: BaseException) -> ActionError:
    if isinstance(error, ActionError):
        return error
    if isinstance(error, Cancelled):
        return CANCELLED
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refusal("the disk is full", "Free some space, then re-run the job.")
    where = traceback.extract_tb(error.__traceback__)[-1]
    return ActionError(
        f"the action crashed: {type(error).__name__} in {Path(where.filename).name}:{where.lineno}",
        "Re-run the job. If it happens again, please open an issue with this log.",
        redact(str(error)),
    )
