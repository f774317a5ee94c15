"""The gate's result for some findings, with no job."""

from dev import ROOT
from evalshift_action import judge
from evalshift_ci.job.inputs import Inputs, read_settings
from evalshift_ci.results import Findings, Suite


def settings_of(**inputs):
    given = {name.replace("_", "-"): value for name, value in inputs.items()}
    return read_settings(Inputs({"config": str(ROOT / "action.yml"), **given}))


def judged(*comparisons, found=None, **inputs):
    return judge(Findings(Suite(), comparisons=comparisons, **found or {}), settings_of(**inputs))


def gate(*comparisons, **options):
    found = judged(*comparisons, **options).gate
    return found.verdict, found.blocks, found.reason
