"""Loose matching: what it accepts, what it refuses, and what it never touches."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.tools.likeness import TOKEN
from bandstand.runtime.tools.replacing import replaced


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        # Spaces for tabs, tabs for spaces, and two spaces for four.
        (
            "f {\n\tif a {\n\t\tb\n",
            "    if a {\n        b",
            "    if a {\n        if c {\n            b",
            "f {\n\tif a {\n\t\tif c {\n\t\t\tb\n",
        ),
        ("if a:\n    b\n", "\tb", "\tif c:\n\t\tb", "if a:\n    if c:\n        b\n"),
        ("if a:\n    b\n", "if a:\n  b", "if a:\n  if c:\n    b", "if a:\n    if c:\n        b\n"),
        # The model left off the outer indentation, added some, or began at the first word.
        (
            "class A:\n    def f():\n        b\n",
            "def f():\n    b",
            "def f():\n    b\n\ndef g():\n    c",
            "class A:\n    def f():\n        b\n\n    def g():\n        c\n",
        ),
        ("if a:\n    b\n", "    if a:\n        b\n", "    if a:\n        b\n    c\n", "if a:\n    b\nc\n"),
        (
            "x:\n    if a: \n        b\n",
            "if a:\n        b",
            "if a:\n        b\n    c",
            "x:\n    if a: \n        b\n    c\n",
        ),
        # Lines that are not changed keep their trailing spaces, blank lines and endings.
        ("a  \r\n\r\n \nb\r\nc", "a\nb\nc\n", "a\nb\nC\n", "a  \r\n\r\n \nb\r\nC"),
        ("a\n  b = 1 \nc\n", "b=1\n", "", "a\nc\n"),
        ("a\n  b = 1 \nc\n", "\nb=1", "", "a \nc\n"),
        ("f(a,b) + g( 1 )\n", "g(1)", "g(2)", "f(a,b) + g( 2 )\n"),
        ("    f(a,\n      b)\n", "f(a, b)", "f(a, c)", "    f(a, c)\n"),
        ("s = 'it’s “old”'\n", "s = 'it's \"old\"'", "s = 'it's \"new\"'", "s = 'it’s “new”'\n"),
        ("cafe\u0301 = 1\xa0km\n", "café = 1 km", "café = 2 km", "cafe\u0301 = 2\xa0km\n"),
    ],
)
def test_a_single_loose_match_lands_in_the_files_own_manner(text, old, new, expected):
    edited = replaced(text, old, new)
    assert edited.text == expected
    assert "matched at line" in edited.notes[0]


@pytest.mark.parametrize(
    ("text", "old", "new", "said"),
    [
        ("a\nx = 1\nb\nx = 1\nc\nx = 1\n", "x = 1", "y", "3 times, at lines 2, 4, 6"),
        ("x = 1\n  x  = 1\n", "x=1", "y", "2 times if white space"),
        ("a\na\na\n", "a\na\n", "b\n", "2 times, at lines 1, 2"),
        ("max  = 1\n", "x = 1", "y", "not in the file"),
        ("notable\n", "not able", "y", "not in the file"),
        ("a  = 1 + 2\n", "a = 1\n", "", "not in the file"),
        ("if a:\n      b\n", "if a:\n   b", "if a:\n    b", "1\tif a:\n2\t      b"),
        ("if a:\n    b\nc\n", "if a:\n    b\n    c", "if a:\n    b\n    c\n    d", "how `new` should be laid out"),
        ("\n" * 50 + "def total(items):\n    return sum(items)\n", "def totals(item):", "x", "51\tdef total(items):"),
        ("one\ntwo\n", "2\ttwo", "2\tthree", "starts with a line number"),
        ("value = compute(2)\n", "value = compute(1)", "value = compute(2)", "made already"),
    ],
)
def test_anything_else_is_refused_with_line_numbers(text, old, new, said):
    with pytest.raises(ToolError) as refusal:
        replaced(text, old, new)
    assert said in str(refusal.value)


def test_an_exact_match_is_replaced_exactly_with_a_warning_if_its_indentation_was_short():
    text, notes = replaced("if a:\n    b\n", "  b", "  b\n  c")
    assert text == "if a:\n    b\n  c\n"
    assert notes[0].startswith("Line 2 is indented more")
    assert not replaced("if a:\n    b\n", "    b", "    b\nc").notes


WORDS = st.lists(st.sampled_from(["a", "e\u0301", "“b”", "it’s", "(c)", "=", "日本"]), max_size=3).map(" ".join)
ROWS = st.lists(
    st.tuples(st.integers(0, 3), WORDS, st.sampled_from(["", " ", "\t"]), st.sampled_from(["\n", "\r\n"])),
    min_size=1,
    max_size=8,
)
UNITS = st.sampled_from(["\t", "  ", "    "])


def typed(words):
    return unicodedata.normalize("NFC", words).translate(str.maketrans("“”’", '""\''))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(ROWS, UNITS, UNITS, st.data())
def test_a_careless_copy_of_any_lines_changes_only_the_word(rows, unit, models_unit, data):
    at = data.draw(st.integers(0, len(rows) - 1))
    depth, words, *rest = rows[at]
    rows[at] = depth, f"{words} OLD x".lstrip(), *rest
    text = "".join(unit * depth + words + space + end for depth, words, space, end in rows)
    copied = rows[data.draw(st.integers(0, at)) : data.draw(st.integers(at, len(rows) - 1)) + 1]
    keeps_blanks = data.draw(st.booleans())
    old = "\n".join(models_unit * depth + typed(words) for depth, words, *_ in copied if words or keeps_blanks)
    assert replaced(text, old, old.replace("OLD", "NEW")).text == text.replace("OLD", "NEW")


SOUP = st.lists(st.sampled_from(["a", "b", "(", " ", " ", "\t", "\n", "\n", "\r\n"]), max_size=12).map("".join)
GAPS = st.sampled_from(["", " ", "\t", "\n", "\n\n", " \r\n  "])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(SOUP, SOUP, SOUP, st.lists(GAPS, min_size=8, max_size=8))
def test_any_edit_is_refused_or_writes_the_new_tokens_and_leaves_the_rest(before, after, new, gaps):
    real, old = ("{}<{}OLD{}>{}".format(*four) for four in (gaps[:4], gaps[4:]))
    before, after = before + ";", ";" + after
    try:
        text = replaced(before + real + after, old, new).text
    except ToolError:
        return
    assert text.startswith(before)
    assert text.endswith(after)
    assert TOKEN.findall(text[len(before) : -len(after)]) == TOKEN.findall(new)
