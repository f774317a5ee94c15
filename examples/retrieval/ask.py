"""Reads one example as JSON, and prints the application's answer."""

import json
import sys

from search import best_article

print(best_article(json.load(sys.stdin)["inputs"]["question"]))
