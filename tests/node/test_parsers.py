import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchhound.node import output, wire
from benchhound.node.cases.command import read_metrics
from benchhound.record import to_json

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def values(line):
    metrics, _ = read_metrics(line, 1.0)
    return {name: each.value for name, each in metrics.items() if name != "wall_time"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("42", {"value": 42}),
        ("-1.5E-3", {"value": -0.0015}),
        (".5", {"value": 0.5}),
        ("took 3 s", {}),
        ("1_000", {}),
        ("[1, 2]", {}),
        ("", {}),
        ('{"a": 1, "accuracy": "pass", "ok": true}', {"a": 1, "accuracy": "pass", "ok": "true"}),
        ('{"train": {"step": [3, 1, 2]}}', {"train/step": 2}),
    ],
)
def test_the_last_line_of_a_command(line, expected):
    assert values(line) == expected


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_finite_number_is_read_exactly(number):
    assert values(repr(number)) == {"value": number}


@given(st.text() | JSON.map(json.dumps))
def test_any_line_gives_metrics_that_can_be_stored(line):
    assert "wall_time" in json.loads(to_json(read_metrics(line, 1.0)[0]))


@given(st.lists(st.text(), max_size=4), st.binary(max_size=20), st.integers(1, 40))
def test_messages_survive_any_cut_and_any_banner(texts, banner, size):
    stream = banner + b"\n" + b"".join(wire.encode("log", text=text) for text in texts)
    decoder = wire.Decoder()
    messages = [m for start in range(0, len(stream), size) for m in decoder.feed(stream[start : start + size])]
    assert [message["text"] for message in messages if message["kind"] == "log"] == texts


def test_endless_output_keeps_its_start_and_its_end():
    kept = output.Output()
    logged = kept.add(b"first\n", is_stdout=True)
    for _ in range(500):
        logged += kept.add(b"x" * 65535 + b"\n", is_stdout=True)
    logged += kept.add(b"12.5\n", is_stdout=True) + kept.rest()
    assert logged.startswith("first\n")
    assert logged.endswith("12.5\n")
    assert "left out" in logged
    assert len(logged) < 10 << 20
    assert kept.last_stdout_line() == "12.5"


def test_the_first_error_is_the_exception_and_not_a_warning_or_its_source_line():
    kept = output.Output()
    text = (
        "x.py:1: UserWarning: may fail\nTraceback (most recent call last):\n    raise KeyError(1)\nKeyError: 1\nbye\n"
    )
    kept.add(text.encode(), is_stdout=False)
    assert kept.first_error() == "KeyError: 1"


def test_the_exception_that_ended_a_program_outranks_earlier_complaints():
    kept = output.Output()
    kept.add(b"Failed to load a plug-in\nTraceback (most recent call last):\n  File x\nUnsupported: no\nbye\n", False)
    assert kept.first_error() == "Unsupported: no"
