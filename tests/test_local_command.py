"""`evalshift-action`, installed as a user would."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dev import ROOT
from dev.stand_ins.projects import LOOSE_LATENCY, MODELS, examples, write_project, write_suites
from dev.stand_ins.provider import by_keyword, refusal
from dev.stand_ins.repository import Repository, git
from dev.stand_ins.world import machine_environment
from evalshift_ci.cli.uv import fetch_uv
from harness.applications import App, write_files
from harness.environments import PIN
from harness.pull import CITES, ONE_MODEL, obedient, prompt
from harness.reading import unfolded_lines
from harness.scenes import BREAK, ROWS
from harness.scratch import copy_repository
from harness.wheels import wheel

pytestmark = pytest.mark.git

FROM_CHECKOUT = [
    *(sys.executable, "-c"),
    f"import sys; sys.path[0] = {str(ROOT / 'scripts')!r}\n"
    "import evalshift_action; sys.exit(evalshift_action.local())",
]


def start_locally(job, program, *arguments, warm=True, folder="", **variables):
    cache = job.folder / "cache"
    if warm and not cache.exists():
        (cache / "evalshift-action").mkdir(parents=True)
        (cache / "evalshift-action" / f"cli-{PIN}").symlink_to(job.cli_environment)
    environment = machine_environment() | job.world.endpoints() | {"XDG_CACHE_HOME": str(cache)}
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    options = {"env": environment | variables, "cwd": job.workspace / folder, "encoding": "utf-8"}
    return subprocess.Popen([*program, *arguments], **options, **pipes)


def finish(process):
    printed = process.communicate(timeout=600)
    return subprocess.CompletedProcess(process.args, process.returncode, *printed)


def run_locally(job, program, *arguments, **options):
    return finish(start_locally(job, program, *arguments, **options))


def ends(done):
    """The exit status, and whether the report opens with the break of every example."""
    return done.returncode, done.stdout.startswith(
        "\n❌ failed: worse than the base: pass rate 100% → 0%"
    )


def as_a_clone(job, pull):
    """The pull request as uncommitted edits on main."""
    git(job.workspace, "fetch", "--quiet", "origin", "main:main")
    git(job.workspace, "reset", "--quiet", "main")


@pytest.fixture(scope="module")
def uv(tmp_path_factory):
    return fetch_uv(tmp_path_factory.mktemp("uv"), machine_environment())


def test_installed_both_ways_it_gives_the_jobs_verdict(job, pull, tmp_path, uv):
    source = Repository(tmp_path / "source")
    source.commit(copy_repository(tmp_path / "files"))
    uv.run("build", "--wheel", "--out-dir", tmp_path / "dist", source.folder)
    (built,) = (tmp_path / "dist").glob("*.whl")
    for name in ("by-pip", "by-uv"):
        uv.run("venv", tmp_path / name)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "by-pip/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", built], check=True)
    uv.run("pip", "install", "--python", tmp_path / "by-uv", f"git+{source.folder.as_uri()}")

    job.provider.script = lambda call: (obedient if "cite" in call.prompt else by_keyword)(call)
    length = {"structural": [{"type": "length", "min_chars": 5}]}
    breaks_a_slice = examples(2, "SHORT", "refunds") + examples(8)
    migrates = {"defaults": MODELS, "evaluators": length, "prompts": [prompt("{q}")]}
    migrates["migration_policy"] = LOOSE_LATENCY | {
        "slices": {"refunds": {"max_overall_regression_rate": 0.05}}
    }
    for name, rows, after, shared in [
        ("by-pip", ROWS, BREAK, {}),
        ("by-uv", breaks_a_slice, {}, migrates),
    ]:
        pull.repository = Repository(tmp_path / f"origin-{name}")
        pull.edit(rows, {}, after, **shared)
        (in_job,) = pull.run()[0].results
        (line,) = (line for line in unfolded_lines(job.comment) if line.startswith("Reproduce: "))
        _, program, *arguments = shlex.split(line)
        as_a_clone(job, pull)
        done = run_locally(job, [tmp_path / name / "bin" / program], *arguments, "--json")
        (here,) = json.loads(done.stdout)
        assert (done.returncode, here["verdict"]) == (1, "fail")
        assert (here["reason"], here["comparisons"]) == (in_job["reason"], in_job["comparisons"])


def test_it_prints_for_a_terminal_replays_and_leaves_everything_else_alone(job, pull):
    pull.edit(examples(8), {}, {"prompts": [prompt("answer *{q}* | <b>")]}, defaults=MODELS)
    as_a_clone(job, pull)
    before = git(job.workspace, "status", "--porcelain", "--ignored")
    on_a_runner = job.world.job_environment(job.folder / "runner", {})
    done = run_locally(job, FROM_CHECKOUT, "--cache", "true", **on_a_runner)
    assert (ends(done), len(job.provider.calls)) == ((1, True), 32)
    for line in (r"Why: it does not match \[HELP-\d+\]", "    + answer *{q}* | <b>"):
        assert line in done.stdout.splitlines()
    assert "Asking: 24 of 24 done" in done.stderr
    assert not any(mark in done.stdout + done.stderr for mark in ("::", "**", "<details"))
    assert Path(done.stdout.rpartition("Full report: ")[2].strip()).is_file()
    assert (job.github.requests, job.hosted.requests) == ([], [])
    assert (job.folder / "runner" / "outputs").read_text() == ""
    assert git(job.workspace, "status", "--porcelain", "--ignored") == before

    again = run_locally(job, FROM_CHECKOUT, "--cache", "true", "--fail-on", "never")
    assert (again.returncode, len(job.provider.calls)) == (0, 32)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [([], "the provider rejected the API key"), (["--base", "trunk"], "'trunk' is no branch")],
)
def test_it_exits_2_when_it_could_not_evaluate(job, pull, arguments, said):
    pull.edit(examples(2), {}, {}, defaults=MODELS)
    as_a_clone(job, pull)
    job.provider.script = lambda _: refusal("Incorrect API key provided", 401)
    done = run_locally(job, FROM_CHECKOUT, *arguments)
    assert done.returncode == 2
    assert said in done.stdout


def test_its_help_is_action_ymls(job):
    shown = " ".join(run_locally(job, FROM_CHECKOUT, "--help", COLUMNS="999").stdout.split())
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    assert f"--max-drop VALUE {inputs['max-drop']['description']} Default: 0.05." in shown
    assert "token" not in shown


def test_with_no_pip_the_users_own_uv_installs_the_cli(tmp_path, uv):
    uv.run("venv", tmp_path / "bare")
    find = "from evalshift_ci.cli.uv import *; print(fetch_uv(Path('x'), os.environ).run('-V'))"
    path = {
        "PATH": f"{uv.folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "scripts"),
    }
    command = [tmp_path / "bare/bin/python", "-c", find]
    assert (
        subprocess.check_output(command, cwd=tmp_path, env=machine_environment() | path)[:3]
        == b"uv "
    )


def clone(job, pull):
    job.workspace.rename(job.folder / "old")
    git(pull.repository.folder, "switch", "--quiet", "main")
    git(job.folder, "clone", "--quiet", pull.repository.folder, job.workspace)


def three_commits(job, pull):
    """On main: good, broken, broken with a README."""
    usual = {"defaults": ONE_MODEL, "evaluators": CITES}
    job.write(ROWS, prompts=[prompt("cite {q}")], **usual)
    pull.set_base()
    job.write(ROWS, **BREAK, **usual)
    pull.set_base()
    (job.workspace / "README").write_text("x")
    pull.set_base()
    clone(job, pull)


def test_local_base_head_parent_is_that_commit(job, pull):
    three_commits(job, pull)
    git(job.workspace, "checkout", "--quiet", "--detach", "HEAD~1")
    done = run_locally(job, FROM_CHECKOUT, "--base", "HEAD~1", "--cache", "true")
    assert ends(done) == (1, True)


def test_an_edit_to_an_ignored_file_reaches_the_applications_answers(job, pull):
    app, files = App(pull), {".gitignore": ".env", "app.sh": "cat .env || echo good"}
    app.base(files)
    clone(job, pull)
    skipped = run_locally(job, FROM_CHECKOUT, **app.variables)
    assert skipped.stdout.endswith("To judge the last commit, add --base HEAD~1.\n")
    write_files(job.workspace, {"README": ""})
    assert run_locally(job, FROM_CHECKOUT, **app.variables).returncode == 0
    write_files(job.workspace, {".env": "bad"})
    assert ends(run_locally(job, FROM_CHECKOUT, **app.variables)) == (1, True)


def test_local_commits_on_main_that_are_not_pushed_are_judged(job, pull):
    usual = {"defaults": ONE_MODEL, "evaluators": CITES}
    job.write(ROWS, prompts=[prompt("cite {q}")], **usual)
    pull.set_base()
    clone(job, pull)
    job.write(ROWS, **BREAK, **usual)
    git(job.workspace, "commit", "--quiet", "--all", "--message", "break")
    done = run_locally(job, FROM_CHECKOUT, "--cache", "true")
    assert ends(done) == (1, True)


def test_answers_are_replayed_whichever_suites_are_named_and_outlast_cache_false(job, pull):
    suites = {"a": examples(4, tag="a"), "b": examples(4, tag="b")}
    write_suites(job.workspace, suites)
    pull.set_base()
    clone(job, pull)
    run_locally(job, FROM_CHECKOUT, "--suite-name", "*", "--cache", "true")
    assert len(job.provider.calls) == 16
    run_locally(job, FROM_CHECKOUT, "--suite-name", "b", "--cache", "false")
    assert len(job.provider.calls) == 16 + 8
    run_locally(job, FROM_CHECKOUT, "--suite-name", "a", "--cache", "true")
    assert len(job.provider.calls) == 16 + 8


def test_two_commands_at_once_share_one_install_and_pay_once(job, pull):
    """The first two are of one project. The third, of another, needs only the same CLI."""
    pull.edit(ROWS, {}, BREAK)
    as_a_clone(job, pull)
    write_project(job.workspace / "other", examples(3, "other"))
    own, other = (
        ["--cache", "true"],
        ["--config", "other/evalshift.yaml", "--compare-base", "false"],
    )
    # This release leads to the warm CLI, so that the install is real but small.
    parts = {
        name: (job.cli_environment / name).read_text()
        for name in ("hand_over.py", "address", "warm.pth")
    }
    name, content = wheel("evalshift", "99.0.0", files=parts)
    (job.folder / name).write_bytes(content)
    program = [*FROM_CHECKOUT, "--evalshift-version", "99.0.0"]
    started = [
        start_locally(job, program, *it, warm=False, PIP_FIND_LINKS=str(job.folder))
        for it in (own, own, other)
    ]
    first, second, third = done = list(map(finish, started))
    assert (ends(first), ends(second), third.returncode) == ((1, True), (1, True), 0)
    assert sum("Installing evalshift" in it.stderr for it in done) == 1
    assert len(job.provider.calls) == 20 + 20


def test_from_a_subfolder_it_runs_the_sole_wired_suite_against_the_default_branch(job, pull):
    usual = {"defaults": ONE_MODEL, "evaluators": CITES}
    write_suites(job.workspace, {"only": ROWS}, prompts=[prompt("cite {q}")], **usual)
    pull.set_base()
    git(pull.repository.folder, "branch", "--move", "production")
    shutil.rmtree(job.workspace)
    git(job.folder, "clone", "--quiet", pull.repository.folder, job.workspace)
    git(job.workspace, "switch", "--quiet", "--create", "feature")
    write_suites(job.workspace, {"only": ROWS}, **BREAK, **usual)
    git(job.workspace, "commit", "--quiet", "--all", "--message", "break")
    done = run_locally(job, FROM_CHECKOUT, "--json", folder=".evalshift/suites")
    (result,) = json.loads(done.stdout)
    assert (done.returncode, result["suite"]) == (1, "only")
    assert "10 of 10 examples broke" in result["reason"]

    git(job.workspace, "remote", "set-head", "origin", "--delete")
    done = run_locally(job, FROM_CHECKOUT)
    assert done.returncode == 2
    assert "git does not say which branch is the default" in done.stdout


def test_on_a_python_that_is_too_new_it_installs_nothing_and_advises_no_flag(job):
    too_new = FROM_CHECKOUT[-1].replace("; sys.exit", "; sys.version_info = (3, 15, 0); sys.exit")
    done = run_locally(job, [*FROM_CHECKOUT[:-1], too_new], warm=False)
    assert (done.returncode, "Installing" in done.stderr) == (2, False)
    assert "cannot be installed on Python 3.15" in done.stdout
    assert "uv tool install --python 3.14" in done.stdout
    assert "python-version" not in done.stdout
