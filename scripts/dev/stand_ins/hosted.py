"""Hosted EvalShift as the specification describes it, answering from the uploaded bundles."""

import gzip
import json
import re
import uuid
from typing import Any

from dev.stand_ins.server import Reply, Request, Server

TOKEN = "es_loopback_0123456789"


def error(status: int, message: str, code: str = "error", **details: object) -> Reply:
    return Reply({"error": {"code": code, "message": message, "details": details}}, status)


class Hosted(Server):
    def __init__(self) -> None:
        super().__init__()
        self.bundles: dict[str, Any] = {}  # finished runs by server id, oldest first
        self._uploads: dict[str, Any] = {}

    def view_url(self, run: str) -> str:
        return f"{self.url}/app/acme/agent/runs/{run}"

    def answer(self, request: Request) -> Reply:
        route = str(request)
        if upload := re.fullmatch(r"PUT /uploads/(.+)", route):
            self._uploads[upload[1]] = json.loads(gzip.decompress(request.content))
            return Reply()
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return error(401, "Invalid token")
        if route == "POST /runs/preflight":
            return Reply({"allowed": True})
        if route == "POST /runs":
            return self._start_run(request.json["manifest"])
        match route.split("/"):
            case ["POST ", "runs", run, "finalize"] if run in self._uploads:
                self.bundles[run] = self._uploads[run]
                return Reply({"view_url": self.view_url(run)})
            case ["GET ", "runs", run, "baseline-compatible"]:
                return self._baseline(run, request.query["branch"])
            case ["GET ", "runs", baseline, "diff", run]:
                return self._diff(self.bundles[baseline], self.bundles[run])
            case ["GET ", "runs", run, "policy-check"]:
                return self._policy_check(self.bundles[run]["decision"])
        return error(404, "Not found")

    def _start_run(self, manifest: Any) -> Reply:
        run = str(uuid.uuid5(uuid.NAMESPACE_URL, manifest["run_id"]))
        started = {"id": run, "view_url": self.view_url(run)}
        if run not in self.bundles:
            started["upload_url"] = f"{self.url}/uploads/{run}"
            started["finalize_url"] = f"/runs/{run}/finalize"
        return Reply(started, 201)

    def _baseline(self, run: str, branch: str) -> Reply:
        dataset = self.bundles[run]["manifest"]["dataset_hash"]
        for other, bundle in reversed(list(self.bundles.items())):
            manifest = bundle["manifest"]
            if other != run and (manifest["branch"], manifest["dataset_hash"]) == (branch, dataset):
                found = {
                    "baseline_run": {"id": other},
                    "compatibility": "direct",
                    "api_diff_url": f"/runs/{other}/diff/{run}",
                    "web_diff_url": f"{self.view_url(other)}/diff/{run}",
                }
                return Reply(found)
        return Reply({"baseline_run": None, "api_diff_url": None, "web_diff_url": None})

    def _diff(self, baseline: Any, run: Any) -> Reply:
        passed = {(e["prompt_id"], e["example_id"]) for e in baseline["examples"] if e["passed"]}
        failed = {(e["prompt_id"], e["example_id"]) for e in run["examples"] if not e["passed"]}
        before, after = baseline["aggregate"], run["aggregate"]
        rates = {entry["name"]: entry["pass_rate"] for entry in before["slices"]}
        aggregate = {
            "regressions": len(passed & failed),
            "pass_rate_delta": after["pass_rate"] - before["pass_rate"],
        }
        slices = [
            {"slice": entry["name"], "pass_rate_delta": entry["pass_rate"] - rates[entry["name"]]}
            for entry in after["slices"]
        ]
        return Reply({"aggregate_delta": aggregate, "per_slice_deltas": slices})

    def _policy_check(self, decision: Any) -> Reply:
        budgets = decision["budget_results"] + [
            row for judged in decision["slices"].values() for row in judged["budget_results"]
        ]
        check = {
            "status": decision["verdict"],
            "verdict": decision["verdict"],
            "reason": decision["reason"] or " ".join(decision["recommendations"][:1]),
            "policy_source": "run_policy" if decision["budget_results"] else "none",
            "budgets": [{k: v for k, v in row.items() if k != "denominator"} for row in budgets],
            "blocking_regressions": decision["blocking_regressions"],
        }
        return Reply(check)
