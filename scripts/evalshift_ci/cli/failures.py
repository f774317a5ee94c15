"""Names the cause and the fix for a failure of a provider or the CLI."""

import re
import shlex
from collections.abc import Sequence

from evalshift_ci.errors import ActionError, Incomplete, Refusal
from evalshift_ci.redaction import redact
from evalshift_ci.remote.hosted import KEY_ADVICE, SUSPENDED_ADVICE, missing_permission
from evalshift_ci.results import Tally

# An error that starts with this is a command's. Its first line is ours, and the rest is stderr.
OF_A_COMMAND = "command: "

_REJECTED_KEY = "the provider rejected the API key"
_NO_QUOTA = "the provider's quota is used up"
_RATE_LIMIT = "the provider's rate limit or quota was reached"
_OUTAGE = "the provider could not be reached or failed"
_UNTRUSTED = "the provider's certificate is not trusted"
_NO_PACKAGE = "the provider needs a package that is not installed"
_QUOTED_CHARACTERS = 400
_UNKNOWN = "an error that the action does not know"
_ADD_CREDIT = "Add credit or raise the quota, then re-run the job."
# By litellm's name for the error, which comes before the provider's own text and its numbers.
_PROVIDER_CAUSES = (
    (
        r"Request too large for",
        "the request was larger than the provider's rate limit allows",
        "Shorten those examples, lower max_tokens, or raise the limit.",
    ),
    (
        r"insufficient.(quota|balance|credit)|credit balance|usage limit|budget has|current quota"
        r"|PerDay",
        _NO_QUOTA,
        _ADD_CREDIT,
    ),
    (
        r"RateLimitError|quota",
        _RATE_LIMIT,
        "Lower defaults.concurrency or raise the quota, then re-run the job.",
    ),
    (
        r"AuthenticationError|(incorrect|invalid).{0,9}api.key|api key not valid",
        _REJECTED_KEY,
        "Replace the provider key in the job's secrets, then re-run the job.",
    ),
    (
        r"CERTIFICATE_VERIFY_FAILED",
        _UNTRUSTED,
        "Set SSL_CERT_FILE to a PEM file with your company's authority and the public ones. "
        "If that is done, check that its certificate passes `openssl verify -x509_strict`.",
    ),
    (
        r"No module named|Google Cloud SDK not found",
        _NO_PACKAGE,
        "Name it under 'extra-packages'. Vertex AI needs google-auth.",
    ),
    (
        r"output truncated",
        "the answer was cut off at the token cap",
        "Raise defaults.max_tokens, or the prompt's max_tokens.",
    ),
    (
        r"^empty answer",
        "the answer was empty or filtered",
        "Check the provider's content filter. A reasoning model may need more max_tokens.",
    ),
    (
        r"ContextWindow|context.length",
        "the prompt was too long for the model",
        "Shorten those examples, or choose a model with a larger context.",
    ),
    (
        r"NotFoundError|PermissionDenied|model_not_found"
        r"|model.{0,80}(does not exist|not found|decommissioned)",
        "the provider does not know the model, or does not offer it to this key",
        "Check the model names in the config, and the provider's base URL.",
    ),
    (
        r"BadRequestError|ContentPolicy|UnprocessableEntity",
        "the provider refused the request",
        "Correct the examples or parameters that it refuses.",
    ),
    (
        r"Timeout|Connection|ServiceUnavailable|InternalServer|BadGateway|\b5\d\d\b",
        _OUTAGE,
        "Check its status and base URL, then re-run the job.",
    ),
    (r"evaluator error", "a judge or an evaluator failed", "Check its settings and its model."),
    (r"", _UNKNOWN, "Run the suite locally to see each error."),
)
_FRAME = "│╭╮╰╯┌┐└┘─✗ "  # Windows gets square corners.
_REFUSED_FOR_GOOD = re.compile(
    r"cannot auto-create|project was not found|schema validation|BundleError|Invalid config"
)


def diagnosis(error: str) -> tuple[str, str]:
    """The cause and the fix, in our words."""
    if error.startswith(OF_A_COMMAND):
        cause = error.removeprefix(OF_A_COMMAND).partition("\n")[0]
        return cause, "Run it by hand, from the config's folder."
    return next((c, fix) for sign, c, fix in _PROVIDER_CAUSES if re.search(sign, error, re.I))


def quoted(error: str) -> str:
    """The provider's or the command's own words."""
    said = error.partition("\n")[2] if error.startswith(OF_A_COMMAND) else error
    return redact(said)[:_QUOTED_CHARACTERS]


def may_pass(error: str) -> bool:
    """Whether the same call may work a moment later."""
    return diagnosis(error)[0] in (_RATE_LIMIT, _OUTAGE, _UNKNOWN)


def is_bad_key(error: str) -> bool:
    """Whether the key is wrong, or has no credit left."""
    return diagnosis(error)[0] in (_REJECTED_KEY, _NO_QUOTA)


def is_rejection(error: str) -> bool:
    """Whether it is about the request, and not about the provider or the job's setup."""
    is_about_setup = is_bad_key(error) or diagnosis(error)[0] in (_UNTRUSTED, _NO_PACKAGE)
    return not (may_pass(error) or is_about_setup)


def is_spent_quota(error: str, is_told_to_wait: bool) -> bool:
    """Gemini has the same words for a limit that soon lifts, and names a wait for a daily one."""
    soon_lifts = (is_told_to_wait or "PerMinute" in error) and "PerDay" not in error
    return diagnosis(error)[0] == _NO_QUOTA and not soon_lifts


def spent_quota(model: str, error: str) -> Incomplete:
    cause = f"the provider's quota for {model} is used up"
    return Incomplete(cause, _ADD_CREDIT, quoted(error), repeats=True)


def stalled(minutes: float, rate_limit: str = "") -> Incomplete:
    cause = f"no call finished for {minutes:g} minutes (stall-minutes), so the run was stopped"
    fix = "Check the provider's status, then re-run the job."
    if rate_limit:
        cause = f"the provider's rate limit lasts over {minutes:g} minutes (stall-minutes)"
        fix = "Raise the limit or stall-minutes, then re-run the job."
    return Incomplete(cause, fix, quoted(rate_limit), repeats=True)


def over_cap(spent: float, cap: float) -> Incomplete:
    cause = f"stopped at ${spent:.4f} of live spend, over defaults.max_cost_usd of ${cap:g}"
    return Incomplete(cause, "Raise defaults.max_cost_usd, or shrink the suite.")


def too_many_errors(tallies: Sequence[Tally], limit: float, note: str = "") -> Incomplete:
    worst = max(tallies, key=lambda tally: tally.failed_share)
    cause, fix = diagnosis(worst.commonest_error)
    # Every suite uses the same models, so a dead key would waste the other model's calls again.
    repeats = cause == _REJECTED_KEY and worst.failed == worst.total
    return Incomplete(
        f"{worst}, over the max-error-rate of {limit * 100:g}%{note}; commonest cause: {cause}",
        fix,
        quoted(worst.commonest_error),
        repeats,
    )


def _cli_reason(lines: Sequence[str]) -> str:
    """The CLI's output from its first error mark on, without the frame it draws."""
    marks = [i for i, line in enumerate(lines) if line.lstrip().startswith(tuple("✗╭┌"))]
    told = list(lines)[marks[0] if marks else -3 :]
    return redact("\n".join(filter(None, (line.strip(_FRAME) for line in told[:12]))))[:1500]


def push_refusal(lines: Sequence[str]) -> Refusal | None:
    """The answer to a push, if sending it again would only get the same one."""
    reason = _cli_reason(lines)
    if "needs a paid plan" in reason:
        upgrade = re.search(r"Upgrade: \S+", reason)
        cause = "the EvalShift plan does not cover this push (HTTP 402)"
        return Refusal(cause, upgrade[0] if upgrade else "Upgrade the plan.", reason)
    if re.search(r"suspen(ded|sion)", reason, re.IGNORECASE):
        return Refusal("the push was refused: the account is suspended", SUSPENDED_ADVICE, reason)
    if named := re.search(r"Permission denied: ([\w:]+)", reason):
        return Refusal("the push was refused (HTTP 403)", missing_permission(named[1]), reason)
    if re.search(
        r"(invalid|expired|revoked) token|token .*(invalid|expired|revoked)", reason, re.I
    ):
        return Refusal("the push was refused: the token was rejected", KEY_ADVICE, reason)
    if _REFUSED_FOR_GOOD.search(reason):
        fix = "Check project: in the config. A service-account key cannot create a project."
        return Refusal("the push was refused", fix, reason)
    return None


def is_rate_limit(lines: Sequence[str]) -> bool:
    return bool(re.search(r"HTTP 429|rate.limit|too many requests", _cli_reason(lines), re.I))


def push_failure(lines: Sequence[str], arguments: Sequence[str]) -> ActionError:
    fix = "The run is in .evalshift/runs. Deal with what the push reports, then re-run the job."
    return ActionError(
        f"command failed (1): {shlex.join(['evalshift', *arguments])}", fix, _cli_reason(lines)
    )
