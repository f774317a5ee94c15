from pathlib import Path

import pytest

from dev.stand_ins import projects
from dev.stand_ins.server import Reply
from evalshift_ci.job.path_filter import parse_filter
from harness.job import FAILING, PASSING


@pytest.mark.parametrize(
    ("globs", "matching", "other"),
    [
        ("*", "README.md", "docs/a.md"),
        ("*.jsx?", "page.js page.jsx", "page.j a/page.js"),
        ("**.js", "a.js src/b/a.js", "a.json"),
        ("docs/*", "docs/a.md", "docs/b/a.md"),
        ("docs/**", "docs/a docs/b/.c", "docs2/a a/docs/b"),
        ("docs/**/*.md", "docs/a.md docs/b/c/a.md", "docs/a.txt"),
        ("**/docs/**", "docs/a a/b/docs/c", "mydocs/a"),
        ("**/*src/**", "a/src/b my-src/c", "a/srcs/b"),
        ("v[0-9]+.txt", "v1.txt v20.txt", "v.txt va.txt"),
        (r"a\+b/\[id].ts", "a+b/[id].ts", "aab/i.ts"),
        ("*.md\n!README.md\nREADME*", "a.md README.md README.doc", "a.txt"),
        ("eval/**\n!eval/notes/**", "eval/a", "eval/notes/a"),
        ("prompts/** lib/**", "prompts/a lib/b", "web/a"),
        ("prompts/a.py,lib", "prompts/a.py lib/b", "prompts/b.py"),
        ("!docs/**", "src/a", "docs/a"),
        ("prompts\n./lib/", "prompts/a/b lib/c", "prompts2/a"),
        ("# ours\r\n- 'eval/**'  # why\r\n\r\n- \"!eval/a\"", "eval/b", "eval/a"),
    ],
)
def test_globs(globs, matching, other):
    matches = parse_filter(globs).matches
    assert [path for path in f"{matching} {other}".split() if matches(path)] == matching.split()


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """Those of the changed files that count, for a config in svc."""
    monkeypatch.chdir(tmp_path)
    for folder in ("svc", "data"):
        Path(folder).mkdir()

    def of(globs, config, changed):
        Path("svc/evalshift.yaml").write_text(config)
        widened = parse_filter(globs).or_eval_files("./svc/evalshift.yaml", "data/suite.txt")
        return widened and " ".join(filter(widened.matches, changed.split()))

    return of


PROMPT, COMMAND = "prompts: [{path: ../data/a.md}]", "prompts: [{command: node evals/ask.js}]"
ALWAYS = (
    "svc/evalshift.yaml data/suite.txt .github/workflows/ci.yml svc/deep/other.jsonl "
    "svc/.evalshift/toolsets/a.json"
)


@pytest.mark.parametrize(
    ("globs", "config", "matching", "other"),
    [
        ("auto", PROMPT, f"{ALWAYS} data/a.md", "other/golden.jsonl svc/README.md src/a.js"),
        ("src/**\n!**/*.yaml", PROMPT, f"{ALWAYS} src/a.js", "src/a.yaml"),
        ("auto", COMMAND, "src/a.js README.md", ""),
        ("auto", '{"scorers": [{"command": "./check"}]}', "src/a.js", ""),
        ("auto\nsrc/**", COMMAND, f"{ALWAYS} src/a.js svc/evals/ask.js", "README.md"),
        ("auto\n!docs/**", COMMAND, "src/a.js README.md", "docs/a.md"),
    ],
    ids=["prompt", "globs", "command", "scorer", "command-narrowed", "command-except"],
)
def test_what_counts_besides_the_globs(counted, globs, config, matching, other):
    assert counted(globs, config, f"{matching} {other}") == matching


def test_a_config_in_a_nested_checkout_has_no_filter(counted):
    Path("svc/.git").touch()
    assert counted("auto", PROMPT, "README.md") is None


def test_what_a_linked_config_points_at_counts(counted):
    Path("svc/evalshift.yaml").symlink_to("../data/shared.yaml")
    assert counted("auto", PROMPT, "data/shared.yaml README.md") == "data/shared.yaml"


@pytest.fixture
def monorepo(job):
    projects.write_project(job.workspace / "svc", PASSING)
    projects.write_suite(job.workspace / "data" / "suite.txt", PASSING)
    job.cli_environment = None
    job.github.files = [{"filename": f"web/{number}.js"} for number in range(150)]
    return job


def is_skipped(job, **options):
    inputs = {
        "paths": "svc/prompts/**",
        "config": "./svc/evalshift.yaml",
        "suite": "data/suite.txt",
    }
    outputs = job.run("prepare", **inputs | options).outputs
    assert ("cli-key" in outputs) is not (outputs.get("verdict") == "skipped")
    return "cli-key" not in outputs


def test_an_unrelated_change_gets_a_success_that_says_skipped(monorepo):
    monorepo.github.files += [{"filename": "other/golden.jsonl"}, {"filename": "svc/README.md"}]
    assert is_skipped(monorepo, token="")
    assert monorepo.status["state"] == "success"
    assert "skipped" in monorepo.status["description"]
    assert (monorepo.github.comments, monorepo.hosted.requests) == ([], [])


@pytest.mark.parametrize(
    "file",
    [{"filename": "attic/a.py", "previous_filename": "svc/prompts/a.py"}, {"filename": None}],
    ids=["renamed", "nameless"],
)
def test_a_change_that_matters_runs(monorepo, file):
    monorepo.github.files.append(file)
    assert not is_skipped(monorepo)


def test_with_a_command_auto_runs_for_any_file(monorepo):
    projects.write_config(monorepo.workspace / "svc", prompts=[{"id": "a", "command": "./ask"}])
    assert not is_skipped(monorepo, paths="auto")


@pytest.mark.parametrize("doubt", ["listing", "3000", "count", "empty", "push", "no-token"])
def test_when_unsure_it_runs(monorepo, doubt):
    event = monorepo.world.pull_request()
    options = {"push": {"env": {"GITHUB_EVENT_NAME": "push"}}, "no-token": {"github_token": ""}}
    if doubt == "listing":
        monorepo.github.override("/repositories/.*/files", Reply(status=404))
    if doubt == "count":
        event["pull_request"]["changed_files"] = 151
    monorepo.github.files *= {"3000": 21, "empty": 0}.get(doubt, 1)
    assert not is_skipped(monorepo, event=event, **options.get(doubt, {}))


def test_a_skip_replaces_the_earlier_verdict(job):
    job.write(FAILING)
    job.github.files = [{"filename": "prompts/a.py"}]
    job.run(paths="prompts/**")
    job.github.head, job.github.files = "b" * 40, [{"filename": "README.md"}]
    job.provider.calls.clear()
    outcome = job.run(paths="prompts/**")
    assert (outcome.code, outcome.outputs["conclusion"], job.provider.calls) == (0, "success", [])
    assert "skipped" in job.headline
    assert "fail" not in job.comment.split("<!-- evalshift:job")[0]
