"""What people paste, drag and type into the composer."""

import os
import random
import sys

import pytest
from PIL import Image

from bandstand.app.commands.pictures import picture_from_clipboard
from bandstand.runtime import Options
from bandstand.runtime.base.files import read_json_object, write_json
from bandstand.runtime.base.media import MAX_SHOWN_BYTES
from support.driving import Driven, until
from support.server import held
from support.terminal import Terminal

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="The stand-in for the clipboard is xclip.")


async def test_a_dragged_file_is_attached_however_the_terminal_writes_it(chat, server, project):
    dragged = {
        "my notes.txt": rf"{project}/my\ notes.txt",
        "copy (1)": rf"{project}/copy\ \(1\)",
        "in quotes.txt": f"'{project}/in quotes.txt' ",
        "it's here.txt": rf"'{project}/it'\''s here.txt'",
        "an address.txt": f"file://{project}/an%20address.txt",
    }
    async with chat() as user:
        for number, (name, typed) in enumerate(dragged.items()):
            (project / name).write_text(f"content {number}")
            await user.type("Read @")
            await user.paste(typed)
            await user.type(", please. ")
        await user.press("enter")
        await user.idle()
        assert all(f"content {number}" in server.requests[-1].last for number in range(len(dragged)))


async def test_a_paste_that_quotes_its_own_token_is_recalled_unchanged(chat, server):
    text = "It showed [Paste 1: 14 lines]\n" + "\n".join(f"line {number}" for number in range(13))
    async with chat() as user:
        await user.paste(text)
        assert user.draft == "[Paste 1: 14 lines]"
        await user.paste(" and [Paste 1: 14 lines]")
        assert user.chat.composer.full_text == f"{text} and [Paste 1: 14 lines]"
        await user.press("backspace", "enter")
        await user.idle()
        await user.press("up", "enter")
        await until(lambda: len(server.requests) == 2)
        assert [request.last for request in server.requests] == [text, text]


async def test_an_alias_runs_in_the_users_shell_and_an_unknown_word_is_explained(chat, monkeypatch, tmp_path):
    (tmp_path / ".bashrc").write_text("echo a banner\nalias greet='echo hello from'\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHELL", "/bin/bash")
    async with chat() as user:
        await user.send("!greet 'my shell'")
        await user.sees("✓ You ran greet", "hello from my shell")
        assert user.view.lead.entries[-1].text == "hello from my shell"
        await user.send("!no-such-word")
        await user.sees(
            "✗ You ran", "no-such-word is not a program on the PATH, and an interactive bash knows no alias"
        )


async def test_the_timer_of_a_new_turn_starts_at_zero(chat, server):
    server.script("first", held())
    async with chat() as user:
        await user.send("one")
        await user.idle()
        user.view.lead.seconds = 600
        await user.send("two")
        await user.sees("Thinking")
        assert user.view.lead.elapsed(user.view.lead.working_since) < 60


async def test_resuming_says_that_the_policy_is_not_the_one_it_had(chat):
    async with Driven(Options(approval_policy="workspace"), id="talk") as earlier:
        await earlier.ask("an earlier talk")
    async with chat(id="talk") as user:
        await user.sees("last used the workspace policy, and now uses low-risk")
    async with chat(id="talk") as user:
        await user.sees("an earlier talk")
        assert "last used" not in user.text()


@pytest.mark.parametrize(("word", "meant"), [("schedule", "workflow schedule"), ("docter", "doctor")])
def test_a_lone_word_that_is_nearly_a_command_waits_in_the_composer(server, word, meant):
    with Terminal(word) as terminal:
        terminal.sees(f"Did you mean: bandstand {meant}?", f"› {word}")
        assert not server.requests
        terminal.send("\r")
        terminal.until(lambda: server.requests)
        assert server.requests[0].last == word


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """The file that a stand-in for xclip gives as the clipboard's picture."""
    (program := tmp_path / "bin" / "xclip").parent.mkdir()
    program.write_text(f"#!/bin/sh\ncat {tmp_path}/copied.png || echo 'Error: target image/png not available' >&2\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DISPLAY", ":none")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    return tmp_path / "copied.png"


@on_linux
async def test_a_picture_is_pasted_from_the_clipboard(chat, server, home, copied):
    settings = read_json_object(home.config_file)
    settings.setdefault("models", {}).setdefault(settings["model"], {})["supportsVision"] = True
    write_json(home.config_file, settings)
    async with chat() as user:
        await user.press("ctrl+v")
        await user.sees("The clipboard holds no picture.")
        Image.new("RGB", (40, 30), "red").save(copied)
        await user.press(*"What is", "ctrl+v")
        await until(lambda: user.draft == "What is [Picture 1: 40×30] ")
        await user.send("?")
        await user.idle()
        assert "data:image/png;base64," in str(server.requests[-1].body)


@on_linux
def test_a_picture_too_large_to_send_is_made_smaller_and_old_ones_are_removed(home, copied):
    Image.frombytes("RGB", (1200, 1200), random.Random(1).randbytes(3 * 1200 * 1200)).save(copied, compress_level=0)
    (old := home.data / "pasted" / "old.png").parent.mkdir(parents=True)
    old.touch()
    os.utime(old, (0, 0))
    path = picture_from_clipboard(home).path
    assert (path.suffix, list(path.parent.iterdir())) == (".jpg", [path])
    assert path.stat().st_size <= MAX_SHOWN_BYTES
