"""A pull request with a real git history. GitHub's API has none of its files."""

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
    def __init__(self, job):
        self.job = job
        self.repository = Repository(job.folder / "origin")
        self.base = self.merge = None
        self.depth = 2  # At 1, as on a runner, the job has to fetch the base.
        job.github.base = job.folder / "nothing"
        job.provider.script = obedient

    def set_base(self):
        """Commits the workspace to main."""
        self.base = self.repository.commit(self.job.workspace)

    def push(self):
        """Commits the workspace to the branch, and checks the merge out in its place."""
        self.job.github.head = self.repository.commit(self.job.workspace, "feature")
        self.check_out()

    def check_out(self):
        self.merge = self.repository.merge("feature")
        self.repository.check_out(self.merge, self.job.workspace, self.depth)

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
