"""The names that the engine uses, the defaults that the helper copies, and fields that are new."""

import json
import sys
from pathlib import Path

from dev.contract.trial import Clauses, Trial
from evalshift_ci.cli.process import HOST
from evalshift_ci.project import config

# Older releases lack these, and the engine asks before it uses them.
OPTIONAL_NAMES = (".evaluator_key_gaps", "._skipped_record", "._offers_no_tools")
OPTIONAL_LIMITS = ("max_invariant_violations",)

# The helper does the CLI's work with these, so it would pass over a field that a release adds.
KNOWN_FIELDS = {
    "EvalShiftConfig": "version project prompts defaults evaluators migration_policy suites "
    "retention captures slices thresholds",
    "Defaults": "source_model target_model judge_model insights_model cache "
    + " ".join(config.DEFAULT_NUMBERS),
    "PromptDefinition": "id detection content path variable variables max_tokens",
    "SuiteSource": "source path evaluators managed",
    "MigrationPolicy": "slices fail_on_dropped_params " + " ".join(config.DEFAULT_LIMITS),
    "LLMJudgeConfig": "criterion_name criterion_prompt judge_model applies_to blocking",
    "SemanticEvaluatorConfig": "embedding_model min_similarity applies_to blocking",
    # A new field of a row is passed on. But one that is not sent should be in UNSENT_FIELDS.
    "SuiteExample": "id inputs tags expected expected_tools expected_tool_rounds "
    "tool_result_fixtures expected_tool_count expected_no_tools expected_parallel history "
    "conversation_id turn_index generation_config toolset_ref tools",
    "RunState": "run_id status config_hash started_at last_checkpoint_at models prompt_ids "
    "suite_path suite_name total_evaluations completed_evaluations non_deterministic_models "
    "dropped_params evaluator_coverage samples_per_example skipped_evaluators",
    "WorkItem": "prompt example role model_id tools max_tokens sample_index",
    "_execute": "client cache run_id item prompt_text cache_enabled cache_sample_index",
}
COPIED_DEFAULTS: dict[str, dict[str, object]] = {
    "Defaults": {**config.DEFAULT_NUMBERS, "cache": True},
    "MigrationPolicy": {**config.DEFAULT_LIMITS},
    "LLMJudgeConfig": {"judge_model": config.DEFAULT_JUDGE, "blocking": True},
    "SemanticEvaluatorConfig": {"embedding_model": config.DEFAULT_EMBEDDER, "min_similarity": 0.9},
}


def names(trial: Trial) -> Clauses:
    inside = [sys.executable, "-I", "-S", str(Path(__file__).with_name("inside.py"))]
    sources = [str(HOST.with_name(name)) for name in ("engine.py", "parameters.py", "startup.py")]
    found = json.loads(trial.run([*inside, str(trial.environment), *sources]))
    lacking = [name for name in found["lacking"] if not name.endswith(OPTIONAL_NAMES)]
    yield "what the engine uses and the release lacks", lacking, []
    for model, known in KNOWN_FIELDS.items():
        yield f"new fields of {model}", sorted(found["fields"][model].keys() - known.split()), []
    for model, copied in COPIED_DEFAULTS.items():
        for field, default in copied.items():
            usual = default if field in OPTIONAL_LIMITS else None
            yield f"the default of {field}", default, found["fields"][model].get(field, usual)
