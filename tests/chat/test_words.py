"""Rows in plain words, and text that stays as it was written."""

import json

import pytest

from bandstand.runtime.api.updates import Asked
from bandstand.runtime.api.view import Entry
from bandstand.runtime.base.display import Display
from bandstand.themes.colours import BUILT_IN
from bandstand.themes.loader import load_theme
from bandstand.themes.palette import Palette
from bandstand.widgets.card import request_parts
from bandstand.widgets.drawing.entries import Layout
from bandstand.widgets.drawing.words import Naming
from support.server import Reply, call, sh

PALETTE = Palette(BUILT_IN["dusk"])


def text_of(parts, width=80):
    return [line.text.strip() for part in parts for line in part.draw(width, PALETTE)]


def row(name, status="ok", text="", summary="", **arguments):
    entry = Entry("tool", text, status=status, name=name, arguments=json.dumps(arguments))
    entry.display = Display(summary=summary)
    return text_of(Layout(entry, Naming(["/srv/shop"])).parts(unfolded=False))


def reply(text):
    return text_of(Layout(Entry("reply", text)).parts(unfolded=True))


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [
        (row("read_file", path="/srv/shop/api/a.py", summary="8 lines"), ["✓ Read api/a.py · 8 lines"]),
        (row("read_file", path="/srv/shopping/a.py"), ["✓ Read /srv/shopping/a.py"]),
        (row("edit_file", "running", file_path="a.py", old="x"), ["● Editing a.py"]),
        (row("grep", pattern="total", path="/srv/shop/api"), ['✓ Searched for "total" in api']),
        (row("ls", path="/srv/shop"), ["✓ Listed this folder"]),
        (row("execute_command", "denied", command="rm -r x"), ["⊘ Did not run rm -r x · denied"]),
        (row("execute_command", command="cd /srv/shop/api && ls"), ["✓ Ran cd api && ls"]),
        (row("steer_subagent", agentId="fix", action="discard"), ["✓ Discarded the changes of fix"]),
        (row("apply_patch", patch="*** Update File: a.py\n*** Add File: b.py\n"), ["✓ Edited a.py, b.py"]),
        (row("mcp_tracker_add_issue", title="Crash"), ["✓ Used tracker add issue Crash"]),
        (row("wait_subagents", summary="1 done, 1 failed"), ["↳ Waited for subagents · 1 done, 1 failed"]),
        (
            row("edit_file", "error", "That text is not in a.py. Read the file, and copy it exactly.", path="a.py"),
            ["✗ Could not edit a.py", "That text is not in a.py."],
        ),
        (
            row("execute_command", text="..F\n1 failed", summary="2 lines", command="pytest || true"),
            ["✗ Ran pytest || true · 1 failed", "..F", "1 failed"],
        ),
        (
            row("read_file", path="/opt/" + "folder/" * 12 + "name.py", summary="3 lines"),
            ["✓ Read …/" + "folder/" * 7 + "name.py · 3 lines"],
        ),
    ],
)
def test_a_row_says_what_was_done(drawn, expected):
    assert drawn == expected


async def test_a_failure_behind_a_pipe_shows_and_the_command_is_cut_before_its_result(chat, server, project):
    (project / "check").write_text("echo one; echo '== 1 failed, 2 passed in 0.12s =='; exit 1")
    failing = f"cd {project} && sh check --and --a --great --many --more --options --than --fit 2>&1 | tail -5"
    server.script(sh(failing), sh("sh -c 'echo no; exit 3' | tail -1"), sh("yes | head -1"), "end")
    async with chat(size=(80, 24), approval_policy="high-risk") as user:
        await user.send("go")
        await user.sees("end", "✗ Ran sh check --and", "… · 1 failed, 2 passed in 0.12s", "✓ Ran yes | head -1 · y")
        await user.sees("✗ Ran sh -c 'echo no; exit 3' | tail -1 · exit 3 before the pipe")
        assert server.requests[-1].results[1].endswith("[exit code 3 before the pipe]")


async def test_a_run_of_reads_is_one_line_that_unfolds_and_can_be_searched(chat, server, project):
    for name in "abc":
        (project / f"{name}.txt").write_text(f"inside {name}")
    reads = [call("read_file", path=f"{name}.txt") for name in "abc"]
    server.script(
        reads[:2], Reply("", [reads[2], call("grep", pattern="side")], "One more."), call("ls", path="no"), "end"
    )
    async with chat() as user:
        await user.send("go")
        await user.sees('✓ Read 3 files, searched for "side" · a.txt, b.txt, c.txt', "✗ Could not list no", "end")
        assert "Read a.txt" not in user.text()
        await user.click("Read 3 files")
        await user.sees("✓ Read a.txt · 1 line", "Thought  One more.")
        await user.click("Read 3 files")
        await user.no_longer_sees("Read a.txt")
        await user.press("ctrl+f", *"inside b", "enter")
        await user.sees("✓ Read b.txt", "1   inside b")


async def test_a_background_command_marks_its_row_when_it_ends(chat, server, project):
    server.script(sh("until [ -e stop ]; do sleep 0.05; done; echo broke; exit 2", background=True), "started", "heard")
    async with chat(approval_policy="high-risk") as user:
        await user.send("go")
        await user.sees("◐ Ran until", "running in the background", "1 in background")
        (project / "stop").touch()
        await user.sees("✗ Ran until", "exit 2")
        await user.no_longer_sees("1 in background")


def test_a_card_gives_arguments_as_labelled_lines_and_hides_nothing():
    arguments = {"title": 'Say "hi"', "body": "one\ntwo\u200b", "labels": ["a"], "where": {"id": 7}, "none": ""}
    request = Asked("lead", "1", "approval", "wants to use it", body=json.dumps(arguments, indent=2))
    assert text_of(request_parts(request)) == [
        *('title:    Say "hi"', "body:     one", "two\\u200b", "labels 1: a", "where.id: 7", 'none:     ""')
    ]


def test_a_card_lists_the_files_of_a_diff_and_names_each():
    diff = "diff --git a/a.py b/a.py\nindex 1..2\n--- a/a.py\n+++ b/a.py\n@@ -1 +1,2 @@\n-x\n+y\n+z\n"
    diff += "diff --git a/old.py b/old.py\n--- a/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-gone\n"
    diff += "diff --git a/run b/run\nold mode 100644\nnew mode 100755\n"
    request = Asked("lead", "1", "approval", "wants to merge", "fix", diff, "diff")
    assert text_of(request_parts(request)) == [
        *("a.py    +2 −1", "old.py  +0 −1", "run     +0 −0"),
        *("a.py", "1 - x", "1 + y", "2 + z", "old.py", "The file is deleted", "1 - gone"),
        *("run", "old mode 100644", "new mode 100755"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "See shop/__init__.py and __main__.py, or __init__.",
        r"It is in E:\site\.cache or \\server\share\_x and .\a\*.txt",
        "Match src/**/*.py and tests/*.py, then *.md or *.txt",
        "2*3*4 in pkg/_a.py and b_/c",
    ],
)
def test_paths_and_names_in_a_reply_stay_as_written(text):
    assert reply(text) == [text]


def test_emphasis_and_escapes_still_work_beside_them():
    assert reply(r"**shop/__init__.py** is _very_ *odd*, __two words__, **api/** and a\*b snake\_case") == [
        "shop/__init__.py is very odd, two words, api/ and a*b snake_case"
    ]


@pytest.mark.parametrize("margin", ["", "> "])
def test_no_cell_of_a_table_is_lost(margin):
    rows = ["| Type | Use |", "|---|---|", "| `int | None` | a size |", r"| `a \| b` | one | more |", "| short |"]
    lines = [" ".join(line.removeprefix("▎").split()) for line in reply("".join(f"{margin}{each}\n" for each in rows))]
    assert lines[2:] == ["int | None a size", "a | b one | more", "short"]


@pytest.mark.parametrize("line", ["name:", 'name: " "'])
def test_a_theme_with_a_blank_name_is_named_by_its_file(tmp_path, line):
    (tmp_path / "ocean.yaml").write_text(f"{line}\naccent: blue\n")
    assert load_theme(tmp_path / "ocean.yaml").name == "ocean"
