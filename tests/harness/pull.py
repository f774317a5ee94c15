"""Pull requests, with and without a git history."""

import hashlib

from dev.stand_ins import github
from dev.stand_ins.projects import MODELS
from dev.stand_ins.provider import SOURCE, by_keyword, completion
from dev.stand_ins.repository import Repository

ONE_MODEL = MODELS | {"target_model": f"openai/{SOURCE}"}
CITES = {"structural": [{"type": "regex", "pattern": r"\[HELP-\d+\]"}]}


def prompt(text, name="reply", **more):
    return {"id": name, "detection": "manual", "content": text, **more}


def obedient(call):
    """Cites an article if the prompt says `cite`."""
    if '"winner"' in call.prompt or call.offers_tools:
        return by_keyword(call)
    return completion("It ships today." + " [HELP-12]" * ("cite" in call.prompt))


class Pull:
    """The job reads its base through GitHub's API, which spares a test some thirty runs of git."""

    def __init__(self, job):
        self.job = job
        self.base, self.merge = github.BASE, "e" * 40
        job.provider.script = obedient

    def set_base(self):
        """The workspace becomes main."""
        self.job.branch_off()

    def push(self):
        """The workspace becomes the branch's next commit."""
        self.job.github.head = hashlib.sha1(self.job.github.head.encode()).hexdigest()

    def run(self, env=None, **options):
        """The outcome and the calls."""
        event = self.job.world.pull_request()
        event["pull_request"]["base"]["sha"] = self.base
        options = {"hosted": "false", "event": event} | options
        return self.job.paid(env={"GITHUB_SHA": self.merge, **(env or {})}, **options)

    def use_case(self, name, rows=None):
        """A pull request from the case's `base` folder to its `head`."""
        for side, commit in (("base", self.set_base), ("head", self.push)):
            self.job.use_case(f"{name}/{side}", rows)
            commit()

    def edit(self, rows, before, after, new_rows=None, **shared):
        """A pull request from one config to another. It cites, on one model, unless told not to."""
        usual = {"defaults": ONE_MODEL, "evaluators": CITES, "prompts": [prompt("cite {q}")]}
        self.job.write(rows, **usual | shared | before)
        self.set_base()
        self.job.write(new_rows or rows, **usual | shared | after)
        self.push()


class GitPull(Pull):
    """It has a real history, and GitHub's API has none of its files."""

    def __init__(self, job):
        super().__init__(job)
        self.repository = Repository(job.folder / "origin")
        job.github.base = job.folder / "nothing"

    def set_base(self):
        self.base = self.repository.commit(self.job.workspace)

    def push(self):
        self.job.github.head = self.repository.commit(self.job.workspace, "feature")
        self.check_out()

    def check_out(self):
        """The merge takes the workspace's place."""
        self.merge = self.repository.merge("feature")
        self.repository.check_out(self.merge, self.job.workspace)
