"""The kernel for JSON Lines gives what Python's parser gives, or else leaves the block alone."""

import json
import random

import pytest

from streammetrics.io.formats import json_lines
from streammetrics.io.formats.json_scalars import read_scalars

KEYS = ("a", "ab", "é")
TEXTS = ["", "cat", 'a"b\\', "\n\t/\b\f\r\0", "é߿ࠀ￿", "😀\U0010ffff", "null", "}{,:", "\x7f"]
NUMBERS = [0, -1, 2**53 - 1, 0.1, -0.0, 1e-7, 5e-324, 0.30000000000000004]
SORTS = [TEXTS, [0, 7, -12, 2**63 - 1, -(2**63)], NUMBERS, [True, False], [None]]
OTHERS = [{}, [], {"a": 1, "b": [{"ab": "x"}, [], None]}, [[1.5e30, "]"], True], *TEXTS, *NUMBERS]
TOKENS = [*'{}[]",:\\ \t\r\n01-+.eEu\0\x1f', "null", "true", "NaN", "\\ud83d", "\\ude00", '"a":1,']


def random_block(chance):
    sorts = {key: [*chance.choice(SORTS), None] for key in KEYS} | {"b": OTHERS, "abc": OTHERS}
    lines = []
    for _ in range(chance.choice([1, 2, 9])):
        keys = chance.sample(sorted(sorts), chance.randrange(len(sorts) + 1))
        event = {key: chance.choice(sorts[key]) for key in keys}
        marks = chance.choice([(",", ":"), (", ", ": "), (" ,\t", "\t: ")])
        line = json.dumps(event, separators=marks, ensure_ascii=chance.random() < 0.5)
        lines.append(line.replace('"\\u00e9"', '"é"') + chance.choice(["\n", "\r\n", " \n"]))
    return "".join(lines)


def by_python(text):
    events = [json.loads(line) for line in text.encode().splitlines()]
    return {key: [event.get(key) for event in events] for key in KEYS}


def by_kernel(text):
    found = read_scalars(text.encode(), KEYS)
    if found is None or any(map(json_lines._may_be_rounded, found.values())):
        return None
    for column in found.values():
        column.validate(full=True)
    return {key: column.to_pylist() for key, column in found.items()}


def test_valid_lines_are_read_as_python_reads_them():
    chance = random.Random(0)
    for _ in range(500):
        text = random_block(chance)
        assert by_kernel(text) == by_python(text), text


def test_damaged_lines_are_taken_only_if_python_reads_the_same():
    chance, n_taken = random.Random(1), 0
    for _ in range(5000):
        text = random_block(chance)
        at = chance.randrange(len(text) - 1)
        text = text[:at] + chance.choice(["", *TOKENS]) + text[at + chance.randrange(2) :]
        if (found := by_kernel(text)) is not None:
            assert found == by_python(text), text
            n_taken += 1
    assert 500 < n_taken < 2500


@pytest.mark.parametrize(
    "line",
    [
        b'{"a": 1, "a": 2}',
        b'{"a": null, "a": 2}',
        b'{"\\u0061": 2}',
        b'{"a": 9007199254740993}\n{"a": 0.5}',
        b'{"a": 9223372036854775808}',
        b'{"a": true}',
        b'{"a": "\\ud83d"}',
        b'{"a": "\xc3"}',
        b'{"a": [1]}',
        b'{"b": NaN, "a": 1}',
        b'{"b": [1,], "a": 1}',
        b'{"a": 1}{"a": 2}',
        b'{"a": 1}\r{"a": 2}',
        b'{"a":\n1}',
        b"",
    ],
)
def test_odd_lines_give_the_rows_and_faults_of_the_general_reader(line):
    block = b'{"a": 0}\n' + line + b'\n{"a": 3}'
    found, expected = (
        f(block, {"x": "a"}) for f in (json_lines.parse, json_lines._parse_with_python)
    )
    values = found.columns["x"]
    assert (values if isinstance(values, list) else values.to_pylist()) == expected.columns["x"]
    assert list(found.lines) == expected.lines
    assert [(x.place, str(x)) for x in found.faults] == [(x.place, str(x)) for x in expected.faults]
