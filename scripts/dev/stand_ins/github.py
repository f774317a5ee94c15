"""The parts of GitHub's REST API that the action uses, with GitHub's limits."""

import base64
import itertools
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode

from dev.stand_ins.server import Reply, Request, Server

TOKEN = "ghs_loopback_0123456789"
REPOSITORY = "acme/agent"
PULL = 7
HEAD = "1a2b3c4" + "5" * 33
BASE = "ba5eba5" + "e" * 33
WORKFLOW_BOT = {"login": "github-actions[bot]", "type": "Bot"}


def _encoded(file: Path) -> dict[str, str]:
    return {"encoding": "base64", "content": base64.encodebytes(file.read_bytes()).decode()}


class GitHub(Server):
    """Serves under /api/v3, as Enterprise Server does."""

    def __init__(self) -> None:
        super().__init__()
        self.api_url = f"{self.url}/api/v3"
        self.author = WORKFLOW_BOT
        self.head = HEAD
        self.comments: list[dict[str, Any]] = []
        self.statuses: list[dict[str, str]] = []
        self.files: list[dict[str, str]] = []
        self.base = Path()  # a folder with the files of the base commit
        self.largest_inline = 1 << 20  # a larger file is served only as a blob
        self.labels: list[str] = []
        self.permissions: dict[str, str] = {}
        self._ids = itertools.count(1)

    def add_comment(self, body: str, user: dict[str, str] | None) -> dict[str, Any]:
        self.comments.append({"id": next(self._ids), "body": body, "user": user})
        return self.comments[-1]

    def latest_statuses(self, commit: str = "") -> dict[str, dict[str, str]]:
        of_commit = (status for status in self.statuses if status["sha"] == (commit or self.head))
        return {status["context"].lower(): status for status in of_commit}

    def status(self, commit: str = "") -> dict[str, str]:
        return self.latest_statuses(commit)["evalshift/regression"]

    def answer(self, request: Request) -> Reply:
        if request.headers.get("authorization", "").split()[-1:] != [TOKEN]:
            return Reply({"message": "Bad credentials"}, 401)
        path = re.sub(rf"^/api/v3(/repos/{REPOSITORY}|/repositories/1)?/", "", request.path)
        with self.lock:
            return self._route(request, path)

    def _route(self, request: Request, path: str) -> Reply:
        match [request.method, *path.split("/")]:
            case ["GET", "user"] if self.author.get("type") == "User":
                return Reply(self.author)
            case ["GET", "user"]:
                return Reply({"message": "Resource not accessible by integration"}, 403)
            case ["GET", "pulls", _]:
                labels = [{"name": name} for name in self.labels]
                return Reply({"head": {"sha": self.head}, "labels": labels})
            case ["GET", "collaborators", login, "permission"]:
                return Reply({"permission": self.permissions.get(login, "read")})
            case ["GET", "git", "commits", commit]:
                return Reply({"sha": commit, "parents": [{"sha": BASE}, {"sha": self.head}]})
            case ["GET", "compare", _]:
                return Reply({"merge_base_commit": {"sha": BASE}})
            case ["GET", "contents", *parts] if (file := self._base_file(parts)).is_file():
                is_large = file.stat().st_size > self.largest_inline
                blob = {"sha": "/".join(parts).encode().hex(), "encoding": "none", "content": ""}
                return Reply(blob if is_large else _encoded(file))
            case ["GET", "git", "blobs", name] if re.fullmatch(r"([0-9a-f]{2})+", name):
                return Reply(_encoded(self._base_file([bytes.fromhex(name).decode()])))
            case ["GET", "pulls", _, "files"]:
                return self._page(request, path, self.files[:3000])
            case ["GET", "commits", commit, "status"]:
                page = self._page(request, path, list(self.latest_statuses(commit).values()))
                return Reply({"statuses": page.body}, headers=page.headers)
            case ["GET", "commits", commit, "statuses"]:
                history = [status for status in self.statuses if status["sha"] == commit]
                return self._page(request, path, history[::-1])
            case ["POST", "statuses", commit]:
                return self._add_status(request.json | {"sha": commit})
            case ["POST" | "PATCH", *_] if len(request.json["body"]) > 65_536:
                return Reply({"message": "Body is too long"}, 422)
            case ["GET", "issues", _, "comments"]:
                return self._page(request, path, self.comments)
            case ["POST", "issues", _, "comments"]:
                return Reply(dict(self.add_comment(request.json["body"], self.author)), 201)
            case [method, "issues", "comments", number]:
                for comment in (c for c in self.comments if str(c["id"]) == number):
                    if method == "DELETE":
                        self.comments.remove(comment)
                        return Reply(status=204)
                    comment.update(request.json if method == "PATCH" else {})
                    return Reply(dict(comment))
        return super().answer(request)

    def _base_file(self, parts: list[str]) -> Path:
        return self.base / unquote("/".join(parts))

    def _add_status(self, status: dict[str, str]) -> Reply:
        description = status["description"]
        is_valid = (
            status["state"] in ("error", "failure", "pending", "success")
            and len(description) <= 140
            and max(description + status["context"]) <= "\uffff"
            and len(status["context"]) <= 255
            and status.get("target_url", "http://").startswith(("http://", "https://"))
        )
        if not is_valid:
            return Reply({"message": "Validation Failed"}, 422)
        self.statuses.append(status)
        return Reply(status, 201)

    def _page(self, request: Request, path: str, items: list[Any]) -> Reply:
        size, page = min(int(request.query.get("per_page", 30)), 100), request.query.get("page", 1)
        start = (int(page) - 1) * size
        headers = {}
        if start + size < len(items):
            query = urlencode({"per_page": size, "page": int(page) + 1})
            headers["Link"] = f'<{self.api_url}/repositories/1/{path}?{query}>; rel="next"'
        return Reply([dict(item) for item in items[start : start + size]], headers=headers)
