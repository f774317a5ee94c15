"""Where a run's files go, and the copy of report.html that a job hands on."""

import html
import re
from pathlib import Path

RUNS = Path(".evalshift", "runs")


def copy_report(directory: Path, folder: Path, banner: str) -> Path:
    """report.html judges one comparison by the CLI's rules, so the job's verdict goes on top."""
    style = "margin:0;padding:16px 24px;background:#222;color:#fff;font:16px sans-serif"
    notice = f'<p style="{style}">{html.escape(banner)}</p>'
    page = (directory / "report.html").read_text(encoding="utf-8")
    (target := folder / directory.name / "report.html").parent.mkdir(parents=True, exist_ok=True)
    page = re.sub(r"<body[^>]*>", lambda body: body[0] + notice, page, count=1)
    target.write_text(page, encoding="utf-8")
    return target
