import pytest
import yaml

from bump_cli_pin import PIN_FILES, PIN_SITES
from dev import ROOT
from harness.environments import PIN
from harness.scratch import copy_repository, replace_in


def disagreements(root):
    """The files that state another version than action.yml's default."""
    manifest = yaml.safe_load((root / "action.yml").read_text(encoding="utf-8"))
    pin = manifest["inputs"]["evalshift-version"]["default"]
    changelog = (root / "CHANGELOG.md").read_text(encoding="utf-8").strip()
    patterns = (
        *PIN_FILES,
        "llms-full.txt",
        "scripts/evalshift_ci/cli/locks/cli.txt",
        "scripts/**/*.py",
    )
    return {
        path.relative_to(root).as_posix()
        for pattern in patterns
        for path in root.glob(pattern)
        for _, stated in PIN_SITES.findall(path.read_text(encoding="utf-8").replace(changelog, ""))
        if stated != pin
    }


@pytest.fixture
def scratch(tmp_path):
    return copy_repository(tmp_path)


def test_the_pin_is_the_same_everywhere():
    assert disagreements(ROOT) == set()


def test_changing_only_the_default_is_caught(scratch):
    replace_in(scratch / "action.yml", f'default: "{PIN}"', 'default: "0.0.1"')
    assert disagreements(scratch) >= {
        "DOCS.md",
        "llms-full.txt",
        "scripts/evalshift_ci/cli/locks/cli.txt",
    }


@pytest.mark.parametrize(
    ("file", "mention"),
    [
        ("README.md", "Run `pip install evalshift==0.0.1`."),
        ("DOCS.md", "Set `evalshift-version: 0.0.1`."),
        ("examples/workflows/hosted.yml", 'evalshift-version: "0.0.1"'),
        (".github/workflows/ci.yml", "evalshift-version: 'v0.0.1'"),
    ],
)
def test_a_stale_mention_is_caught(scratch, file, mention):
    with open(scratch / file, "a", encoding="utf-8") as text:
        print(mention, file=text)
    assert disagreements(scratch) == {file}
