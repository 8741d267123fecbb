import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from bandstand.runtime.api.view import Entry
from bandstand.themes.colours import BUILT_IN
from bandstand.themes.palette import Palette
from bandstand.widgets.drawing import blocks
from bandstand.widgets.drawing.entries import Layout
from support.driving import until
from support.server import Reply, call, held

PALETTE = Palette(BUILT_IN["dusk"])
PIECES = ["\n", "\n", "\n\n", "word ", "# ", "- ", "1. ", "2) ", "  ", "    ", "> ", "```", "```py\n", "~~~", "**", "`"]
PIECES += [
    "| a | b |\n",
    "|---|--:|\n",
    "|",
    "---",
    "===",
    "[x](http://a.b)",
    "[/",
    "你好",
    "\t",
    "&#27;",
    "\x1b",
    "\r",
]
PIECES += ["x\n" * 9, '"""', "- [ ] ", "<b>", "\\"]
MARKDOWN = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def drawn(layout, width=40):
    parts = layout.parts(unfolded=True)
    return [
        text for part in parts for text in [""] * part.gap + [line.text.rstrip() for line in part.draw(width, PALETTE)]
    ]


def streamed(text, cuts):
    entry = Entry("reply")
    layout = Layout(entry)
    for end in [*sorted(cuts), len(text)]:
        entry.text, entry.version = text[:end], entry.version + 1
        layout.parts(unfolded=True)
    return layout


@settings(max_examples=1500)
@given(MARKDOWN, st.data())
def test_any_chunking_of_markdown_draws_the_same_safe_lines(text, data):
    cuts = data.draw(st.lists(st.integers(0, len(text)), max_size=20) | st.just(range(len(text))))
    lines = drawn(streamed(text, cuts))
    assert lines == drawn(streamed(text, []))
    assert not re.search("[\x00-\x1f]", "".join(lines))
    assert all(cell_len(line) <= 40 for line in lines)


@pytest.mark.parametrize(
    ("opening", "line"), [("```python\n", "x = {n}\n"), ("| a |\n|---|\n", "| {n} |\n"), ("", "1. {n}\n")]
)
def test_a_long_block_is_parsed_only_at_its_tail(opening, line, monkeypatch):
    text, parser, sizes = opening + "".join(line.format(n=n) for n in range(600)), blocks.parser(inline=False), []
    parse = parser.parse
    monkeypatch.setattr(parser, "parse", lambda source: sizes.append(len(source)) or parse(source))
    layout = streamed(text, range(0, len(text), 25))
    assert max(sizes) < 200
    assert re.findall(r"(\d+)$", "\n".join(drawn(layout)), re.MULTILINE) == [str(n) for n in range(600)]


def test_markdown_is_drawn_as_meant():
    text = "# Title\n\nSome **bold** `code` and [a link](https://example.com/x).\n\n3. three\n   - inner\n3. four\n\n"
    text += "> quoted\n\n| Name | Cost |\n|---|--:|\n| 你好 | 5 |\n\n- [x] done\n\n<b>html</b>"
    assert [line[3:] for line in drawn(streamed(text, []), 60)] == [
        *(
            "Title",
            "",
            "Some bold code and a link (https://example.com/x).",
            "",
            "3. three",
            "   • inner",
            "4. four",
            "",
        ),
        *("▎ quoted", "", "Name  Cost", "────  ────", "你好     5", "", "✓ done", "", "<b>html</b>"),
    ]


async def test_brackets_are_shown_as_typed_everywhere(chat, server, project):
    odd = "[/] [/src/x] [a=1,b] [bold]"
    (project / "[b]f").write_text(odd)
    server.script(
        Reply(odd, [call("read_file", path="[b]f"), call("write_file", path="[red]", content=odd)]),
        Reply(status=400, error=odd),
    )
    async with chat() as user:
        await user.send(odd)
        await user.card()
        await user.sees("Read [b]f", "create a file  [red]", f"1 + {odd}")
        await user.press("ctrl+n")
        await user.sees(f"rejected the request ({odd})")
        assert user.text().count(odd) == 4
        await user.send(f"/theme {odd}")
        await user.sees(f'There is no theme "{odd}"')
        await user.send("/undo")
        await user.dialog("Go back")
        await user.sees(f"› {odd}")


async def test_reasoning_and_tool_output_fold(chat, server, project):
    (project / "a.txt").write_text("the content")
    server.script(
        Reply("", [call("read_file", path="a.txt")], "First thought.\n" + "and more " * 40 + "\nLast thought."), "done"
    )
    async with chat() as user:
        await user.send("go")
        await user.sees("▸ Thought  First thought.", "✓ Read a.txt · 1 line", "done")
        assert "the content" not in user.text()
        await user.click("Read a.txt")
        await user.sees("the content")
        assert "Last thought." not in user.text()
        await user.press("ctrl+o")
        await user.sees("Last thought.", "the content")
        await user.press("ctrl+o")
        await user.no_longer_sees("the content")


def paragraphs(first, last):
    return "".join(f"Paragraph {n} {'of many words ' * 9}\n\n" for n in range(first, last))


async def test_the_reading_place_holds_through_a_stream_and_a_resize(chat, server):
    server.script(reply := held(paragraphs(0, 80), hold_after=6, size=1000))
    async with chat() as user:
        await user.send("go")
        await user.sees("Paragraph 40 ")
        await user.press("pageup")
        await user.no_longer_sees("Paragraph 40 ")
        before = [line[:100] for line in user.lines()[1:20]]
        reply.hold.set()
        await user.idle()
        await user.sees("new output")
        assert [line[:100] for line in user.lines()[1:20]] == before
        first = re.search(r"Paragraph \d+ ", user.text())[0]
        await user.pilot.resize_terminal(60, 30)
        await user.sees(first)
        await user.press(*["pagedown"] * 20)
        await user.sees("Paragraph 79 ")
        assert user.chat.transcript.top is None, "following resumes at the end"


async def test_find_reaches_the_whole_conversation_and_folded_output(chat, server, project):
    (project / "a.txt").write_text("a hidden Needle")
    server.script(
        Reply("The first needle.", [call("read_file", path="a.txt")]),
        Reply(paragraphs(0, 60) + "last needle", size=999),
    )
    async with chat() as user:
        await user.send("go")
        await user.sees("last needle")
        await user.press("ctrl+f", *"needle")
        await user.sees("3 of 3")
        await user.press("enter")
        await user.sees("2 of 3", "a hidden Needle")
        x, y = user.place_of("Needle")
        assert user.app.screen.get_style_at(x, y).reverse
        await user.press("escape", "z")
        assert user.draft == "z"


async def test_selecting_and_copying_give_the_source(chat, server, clipboard):
    code = "def f():\n    return 1"
    reply = f"Some **bold** {'words ' * 30}end.\n\n```python\n{code}\n```\n\nSee https://example.com/a."
    server.script(reply)
    async with chat() as user:
        opened = []
        user.app.open_url = opened.append
        await user.send("go")
        await user.sees("example.com")
        await user.idle()
        await user.pilot.mouse_down(offset=user.place_of("bold"))
        await user.pilot.hover(offset=(60, user.place_of("return 1")[1]))
        await user.pilot.mouse_up(offset=(60, user.place_of("return 1")[1]))
        await user.press("ctrl+c")
        await user.sees("Copied the selection.")
        for keys in (["ctrl+s", "c"], ["b"], ["k", "c"], ["escape", *"/copy", "enter"]):
            count = len(clipboard)
            await user.press(*keys)
            await until(lambda count=count: len(clipboard) > count)
        assert clipboard == [f"bold {'words ' * 30}end.\n\n{code}", reply, code, "go", reply]
        await user.click("example.com")
        assert opened == ["https://example.com/a"]


async def test_the_scrollbar_can_be_dragged(chat, server):
    server.script(Reply(paragraphs(0, 200), size=9999))
    async with chat() as user:
        await user.send("go")
        await user.sees("Paragraph 199 ")
        await user.pilot.click(offset=(119, 1))
        await user.sees("Paragraph 0 ")


async def test_a_document_that_shrinks_between_frames_can_still_be_scrolled(chat):
    async with chat() as user:
        await user.press("f1")
        await user.sees("next section")
        await user.press("end")
        scroller = user.app.screen.scroller
        scroller.parts = scroller.parts[:1]
        scroller.thumb.redraw()  # A resize can reach the scrollbar first.
        scroller.scroll_lines(1)
        assert not user.app.faults
        assert {place.section for place, _ in scroller.rows} == {0}


async def test_a_fault_in_drawing_is_one_line_and_the_chat_goes_on(chat, server, monkeypatch):
    monkeypatch.setattr("bandstand.widgets.drawing.entries.draw_block", lambda *arguments: 1 / 0)
    server.script("still readable", "and again")
    async with chat() as user:
        await user.send("go")
        await user.sees("still readable", "Something went wrong (ZeroDivisionError")
        await user.send("more")
        await user.sees("and again")
        user.app.faults.clear()
