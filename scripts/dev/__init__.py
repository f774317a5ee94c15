"""Tools for maintainers. The runtime never imports them."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
