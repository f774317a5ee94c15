"""How an example's inputs get into a prompt's text."""

import pytest

from evalshift_ci.project.files import Mistake
from evalshift_ci.project.templates import Template

INPUTS = {"q": "Why {x}?", "n": 1.5, "order": {"id": "é", "paid": True}, "wide": 10**9}


def filled(text):
    return Template(text, INPUTS).fill(INPUTS)


@pytest.mark.parametrize(
    "text",
    [
        "Ask: {q}",
        "{order} {order[id]} {n:.2f} {q!r} {q:>20} {q:.50000}",
        'Reply as {{"answer": "..."}} to {q}',
        "{{other}} {{{q}}} {{q: 1}}",
        "{{#if vip}} {q}",
    ],
)
def test_what_str_format_accepts_renders_as_it_does(text):
    assert filled(text) == text.format_map(INPUTS)


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("{{q}}", "Why {x}?"),
        ("{{ q }} and {n}", "Why {x}? and 1.5"),
        ("{{order}}", '{"id": "é", "paid": true}'),
        ('{"a": {"b": 1}} {q}', '{"a": {"b": 1}} Why {x}?'),
        ('{"order": {order}}', '{"order": {"id": "é", "paid": true}}'),
        ("{} {0} { x } {q} }", "{} {0} { x } Why {x}? }"),
        ('{{"a": 1}} {{label: 1}} {{q}}', '{{"a": 1}} {{label: 1}} Why {x}?'),
        ("{q: string} {q}", "{q: string} Why {x}?"),
    ],
)
def test_otherwise_only_names_are_replaced(text, sent):
    assert filled(text) == sent


LOGIC, TOO_LONG = "its template has logic", "over the limit of 10,000,000 characters"


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("{question}", "it needs the input 'question'"),
        ("{{q}} {{ context }}", "it needs the input 'context'"),
        ("{order[date]}", "a placeholder does not fit its input"),
        ("{q:d}", "a placeholder does not fit its input"),
        ("{wide:c}", "a placeholder does not fit its input"),
        ("{% if n %}{q}{% endif %}", LOGIC),
        ("{{#each order}}{{q}}{{/each}}", LOGIC),
        ("{{ q | upper }}", LOGIC),
        ("{{ order.id }}", LOGIC),
        ("{{q}} {{ n + 1 }}", LOGIC),
        ("{{q}} {{- n -}}", LOGIC),
        ("{{q}} {{ q if n else order }}", LOGIC),
        ("{q:>999999999}", TOO_LONG),
        ("{q:>{wide}}", TOO_LONG),
        ("{n:.999999999f}", TOO_LONG),
        ("{q:>6000000}{q:>6000000}", TOO_LONG),
    ],
)
def test_what_cannot_be_filled_in_is_a_mistake(text, what):
    with pytest.raises(Mistake) as raised:
        filled(text)
    assert what in raised.value.what
    assert ("command:" in raised.value.fix) is (what == LOGIC)
