import base64
import os
import tomllib
import zlib

import pytest

from bump_cli_pin import rank, unpack_imports
from dev import ROOT
from dev.stand_ins.world import read_outputs
from evalshift_ci.errors import ActionError
from harness.environments import OLDER_PINS, PIN
from harness.scratch import copy_repository, run_script
from harness.wheels import wheel

OLDER = [version for version in OLDER_PINS if version != PIN][-1]


class Scratch:
    def __init__(self, folder):
        self.root = copy_repository(folder / "repository")
        self.folder = folder
        self.variables = {"GITHUB_OUTPUT": str(folder / "outputs")}

    def offer(self, version, requires_python=">=3.11"):
        """Puts an empty release in a folder that replaces the package index."""
        name, content = wheel("evalshift", version, python=requires_python)
        (self.folder / name).write_bytes(content)
        self.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.folder)}
        self.variables["PIP_CONFIG_FILE"] = os.devnull

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}

    def bump(self, *arguments):
        before = self.files()
        (self.folder / "outputs").write_text("")
        done = run_script(self.root, "bump_cli_pin.py", *arguments, **self.variables)
        assert done.stderr == ""
        done.outputs = read_outputs(self.folder / "outputs")
        done.changed = {name for name, text in self.files().items() if text != before.get(name)}
        return done

    def text(self, name):
        return (self.root / name).read_text(encoding="utf-8")


@pytest.fixture
def scratch(tmp_path):
    return Scratch(tmp_path)


def action_version(root):
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [int(part) for part in project["version"].split(".")]


def assert_stopped(done, code, said):
    assert (done.returncode, done.changed, done.outputs) == (code, set(), {})
    assert said in done.stdout


def test_a_copy_on_an_older_release_really_moves_to_the_pin(scratch):
    with open(scratch.root / "README.md", "a", encoding="utf-8") as readme:
        print(f"Try `pip install evalshift=={PIN}`.", file=readme)
    assert scratch.bump(OLDER, "--allow-downgrade").outputs["new"] == OLDER
    assert f"\nevalshift=={OLDER} \\\n    --hash=" in scratch.text(
        "scripts/evalshift_ci/cli/locks/cli.txt"
    )
    assert f"| `evalshift-version` | `{OLDER}` |" in scratch.text("llms-full.txt")
    assert f"evalshift=={OLDER}`." in scratch.text("README.md")

    imports = scratch.bump("--pack-imports").outputs["imports"]
    (scratch.root / "scripts/evalshift_ci/cli/locks/cli-imports.txt").write_text("stale.py\n")
    done = scratch.bump(f"v{PIN}", f"--imports={imports}")
    assert (done.returncode, done.outputs["old"], done.outputs["new"]) == (0, OLDER, PIN)
    restored = {"action.yml", "DOCS.md", "scripts/evalshift_ci/cli/locks/cli-imports.txt"}
    moved = {
        "README.md",
        "llms-full.txt",
        "pyproject.toml",
        "scripts/evalshift_ci/cli/locks/cli.txt",
    }
    assert done.changed == restored | moved
    for name in restored:
        assert scratch.text(name) == (ROOT / name).read_text(encoding="utf-8")
    assert f"\nevalshift=={PIN} \\\n    --hash=" in scratch.text(
        "scripts/evalshift_ci/cli/locks/cli.txt"
    )
    major, minor, patch = action_version(ROOT)
    assert action_version(scratch.root) == [major, minor, patch + 2]
    assert run_script(scratch.root, "dev", "build_docs", "--check").returncode == 0


def test_a_lock_that_is_not_the_first_jobs_is_taken_back(scratch):
    scratch.offer("99.0.0")
    del scratch.variables["PIP_NO_INDEX"], scratch.variables["PIP_CONFIG_FILE"]  # uv is fetched.
    done = scratch.bump("99.0.0", f"--lock={'0' * 64}")
    assert_stopped(done, 1, "Run the whole workflow again")


def test_it_stops_green_when_the_newest_final_release_is_pinned(scratch):
    for version in ("0.0.1", PIN, "99.0.0rc1"):
        scratch.offer(version)
    assert_stopped(scratch.bump(""), 0, f"The pin is {PIN} already")


@pytest.mark.parametrize("arguments", [[], ["--allow-downgrade"], ["0.0.1"]])
def test_it_never_downgrades_unasked(scratch, arguments):
    scratch.offer("0.0.1")
    assert_stopped(scratch.bump(*arguments), 0, f"Keeping {PIN}")


@pytest.mark.parametrize("version", ["latest", "9.0.0rc1", "9.*", "9.0.0 --pre", "9.0\nnew=1"])
def test_only_a_final_version_is_accepted(version):
    with pytest.raises(ActionError, match="is not a final release's version"):
        rank(version)


def test_a_bad_version_or_list_of_imports_changes_nothing(scratch):
    scratch.offer("99.0.0")
    assert_stopped(scratch.bump("99.*"), 1, "is not a final release's version")
    assert_stopped(scratch.bump("99.0.0", "--imports=a.py"), 1, "relative .py paths")


def test_an_unpublished_version_is_an_error(scratch):
    scratch.offer(PIN)
    assert_stopped(scratch.bump("99.0.0"), 1, "pip found no wheel for evalshift==99.0.0")


def test_a_release_that_needs_a_newer_python_is_not_passed_over(scratch):
    scratch.offer(PIN)
    scratch.offer("99.0.0", ">=3.99")
    done = scratch.bump()
    assert_stopped(done, 1, "evalshift 99.0.0 requires Python >=3.99")
    assert "Raise the default of 'python-version'" in done.stdout


@pytest.mark.parametrize(
    "listing",
    [b"", b"../outside.py\n", b"/root.py\n", b"a.py\nsome text\n", b"a.py\n" * 500_000, None],
    ids=["empty", "parent", "absolute", "text", "huge", "unpacked"],
)
def test_nothing_but_module_files_is_taken_from_the_job_that_ran_the_cli(listing):
    packed = "a.py" if listing is None else base64.b64encode(zlib.compress(listing)).decode()
    with pytest.raises(ActionError, match=r"relative \.py paths"):
        unpack_imports(packed)
