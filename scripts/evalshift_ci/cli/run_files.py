"""Where a run's files go, and the edits that make the CLI's report.html fit the job."""

import html
import re
from pathlib import Path

RUNS = Path(".evalshift", "runs")

# With no analysis, these parts of the page would say that nothing was tested or significant.
_STATISTICS = re.compile(
    r'<section>\s*<(div class="hero"|div class="section-head">\s*<h2>Executive|h2[^>]*>Method)'
    r".*?</section>"
    r'|^    <div class="block">\s*<h3>(Overall, by evaluator|Changes within).*?^    </div>'
    r"|(?<=EvalShift) migration(?= report</span>)",
    re.DOTALL | re.MULTILINE,
)


def remove_statistics(directory: Path) -> None:
    page = (path := directory / "report.html").read_text(encoding="utf-8")
    path.write_text(_STATISTICS.sub("", page), encoding="utf-8")


def copy_report(directory: Path, folder: Path, banner: str) -> Path:
    """report.html shows only one comparison, so the job's verdict goes on top."""
    style = "margin:0 0 24px;padding:16px 24px;background:#222;color:#fff;font:16px sans-serif"
    notice = f'<p style="{style}">{html.escape(banner)}</p>'
    page = (directory / "report.html").read_text(encoding="utf-8")
    (target := folder / directory.name / "report.html").parent.mkdir(parents=True, exist_ok=True)
    page = re.sub(r"<body[^>]*>", lambda body: body[0] + notice, page, count=1)
    target.write_text(page, encoding="utf-8")
    return target
