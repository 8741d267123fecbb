"""How a diff is laid out and coloured. After a deliberate change of look, run this file with `--snapshot-update`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bandstand.runtime import Options
from bandstand.runtime.api.client import Target
from bandstand.runtime.api.commands.review import FileDiff, Hunk, SetCheck
from bandstand.themes.colours import BUILT_IN
from bandstand.themes.palette import Palette
from bandstand.widgets.review.colouring import HunkColours, changed_ranges
from bandstand.widgets.review.rows import rows_of
from support.json_client import chat_app
from support.reviewing import BOTH, ORDERS, put, reviewing, team_has_worked
from support.screen import User

PALETTE = Palette(BUILT_IN["dusk"])


def rows(lines, *, split=True):
    file = FileDiff("a.py", "a.py", "then", "now", 0, 0, [Hunk(10, 20, "", lines)])
    return rows_of(file, split=split)[2:]


@given(st.lists(st.from_regex(r"[ +-][ab ]{0,6}", fullmatch=True), max_size=40), st.booleans())
def test_each_side_has_all_its_lines_in_order_and_numbered(lines, split):
    laid_out = rows(lines, split=split)
    old = [(row.before.old, row.before.text) for row in laid_out if row.before]
    new = [(row.after.new, row.after.text) for row in laid_out if row.after]
    assert old == list(enumerate((line[1:] for line in lines if line[0] != "+"), 10))
    assert new == list(enumerate((line[1:] for line in lines if line[0] != "-"), 20))


def test_a_changed_line_is_set_beside_its_new_version_with_only_the_changed_words_marked():
    inserted, changed = rows(["-total = price * count", "+# Rounded down.", "+total = net price * amount"])
    assert inserted.before is None and not changed_ranges(inserted.after)
    words = [[code.text[start:end] for start, end in changed_ranges(code)] for code in changed.codes]
    assert words == [["count"], ["net", "amount"]]


def test_the_one_change_in_a_very_long_line_is_marked():
    (row,) = rows(["-" + "a, " * 900 + "old" + ", z" * 900, "+" + "a, " * 900 + "new" + ", z" * 900])
    assert changed_ranges(row.after) == [(2700, 2703)]


@pytest.mark.parametrize("start", [["     the end of a docstring.", '     """'], [" def f():", '     """', '     """']])
def test_code_after_a_docstring_is_coloured_as_code_wherever_the_hunk_begins(start):
    lines = [*start, "+    return 1"]
    spans = HunkColours(Hunk(10, 20, "", lines), "py", PALETTE).spans(rows(lines)[-1].after)
    assert ("return", PALETTE.keyword) in [(each.text, each.style) for each in spans]


@pytest.mark.parametrize(("theme", "columns", "height"), [("dusk", 80, 24), ("daylight", 200, 30), ("none", 120, 24)])
def test_look(snap_compare, server, home, project, configure, monkeypatch, theme, columns, height):
    (project / "orders.py").write_text(ORDERS)
    if theme == "none":
        monkeypatch.setenv("NO_COLOR", "1")
    else:
        configure(theme=theme)

    async def play(pilot):
        user = await User(pilot).opened()
        await team_has_worked(user, server, fix=[[put("orders.py", BOTH), put("notes.md", "# Prices\n")], "Fixed."])
        await user.app.request(SetCheck("pytest -q"))
        await reviewing(user)
        await user.press("f", "G")
        await pilot.pause()

    app = chat_app(Target(home, project, Options(approval_policy="high-risk")))
    assert snap_compare(app, terminal_size=(columns, height), run_before=play)
    assert not app.faults
