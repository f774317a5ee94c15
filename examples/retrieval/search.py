"""Finds the help article that fits a question best."""

import math
import re
from pathlib import Path

ARTICLES = Path(__file__).with_name("articles.txt").read_text(encoding="utf-8").splitlines()


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


def weight(word: str) -> float:
    """A word that few articles have says more about the question."""
    return math.log(len(ARTICLES) / sum(word in words(article) for article in ARTICLES))


def best_article(question: str) -> str:
    def score(article: str) -> float:
        return math.fsum(weight(word) for word in words(question) & words(article))

    return max(ARTICLES, key=score)
