"""The real program on a real pseudo-terminal."""

import os
import random
import signal
import sys
import time

import psutil
import pytest

from support.driving import alive, pid_in, wait_until
from support.server import Reply, call, cast, held, spawn
from support.terminal import Terminal

SLEEPER = call("execute_command", command="echo $$ > pid; sleep 60")


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_odd_input_bytes_new_lines_and_pastes(server):
    server.script(held(), "unreached")
    with Terminal() as terminal:
        terminal.ready().send(b"\x1b[MC\x900a\xe9b\x1b[1:2;3uc")
        terminal.sees("› abc")
        terminal.send("\r")
        terminal.until(lambda: server.requests)
        terminal.send("1\x1b[13;2u2\x1b\r3\x1b[27;2;13~4")
        terminal.sees("› 1", "   4")
        assert "queued" not in terminal.text()
        assert not server.requests[0].closed
        terminal.send("\x03\x1b")
        terminal.sees("Interrupted.")
        kept, dropped = "".join(f"kept {n}\r\n" for n in range(500)), "dropped\n" * 500
        terminal.send(paste(kept) + paste(dropped))
        terminal.sees("[Paste 1: 500 lines][Paste 2: 500 lines]")
        terminal.send("\x7f\r")
        terminal.until(lambda: len(server.requests) == 2)
        assert server.requests[1].last == "abc\n\n" + kept.replace("\r", "")


def test_control_sequences_from_outside_never_reach_the_terminal(server, project):
    evil = "\x1b[2J\x1b]0;EVIL\x07\x1b]52;c;RVZJTA==\x07\x9b2J &#27;[2J [x](http://a/\x1b]0;EVIL\x07)"
    (project / "f").write_text(evil)
    server.script(
        Reply(evil, [call("read_file", path="f"), call("execute_command", command="cat f"), ("x\x1b[2J", "{}")], evil),
        "the end",
    )
    with Terminal(f"title {evil}") as terminal:
        terminal.sees("the end")
        terminal.send("\x0f")
        terminal.sees("path: f")
        terminal.send("\x04")
        assert terminal.exit_status() == 0
        assert not any(each in terminal.raw for each in (b"\x1b[2J", b"\x1b]0;EVIL", b"\x1b]52", "\x9b".encode()))


def test_wide_characters_are_drawn_once_with_the_cursor_in_place(server):
    text = "你好，世界🎺" * 9
    server.script(f"<{text}>")
    with Terminal(size=(61, 20)) as terminal:
        terminal.ready().send("你好🎺x")
        terminal.sees("› 你好🎺x")
        terminal.until(lambda: terminal.screen.cursor.x == 3 + 7)
        terminal.send("\r")
        terminal.until(lambda: f"<{text}>" in "".join(terminal.text().split()))


def test_sentences_typed_through_arriving_prompts_approve_nothing(server, project):
    def asker(request):
        return Reply(calls=[call("execute_command", command=f"touch {request.task}")], pace=0.1 * int(request.task[1]))

    server.respond = cast([[spawn(f"c{n}") for n in range(5)], "under way"], others=asker)
    sentences, pauses = ["yes and 1 2", "y", "a", "Y always p c", "1", "yes"], random.Random(0)
    with Terminal("go") as terminal:
        terminal.sees("under way")
        for character in "".join(sentence + "\r" for sentence in sentences) + "\r":
            terminal.send(character)
            resume = time.monotonic() + pauses.choice([0, 0, 0.02, 0.2])  # A person's rhythm, and not a wait.
            terminal.until(lambda resume=resume: time.monotonic() >= resume)
        terminal.sees("1 of 5")
        terminal.until(
            lambda: [request for request in server.requests if not request.is_child][-1].last.endswith("yes")
        )
        last = [request for request in server.requests if not request.is_child][-1]
        typed = "\n\n".join(message["content"] for message in last.messages if message["role"] == "user")
        assert typed.split("\n\n") == ["go", *sentences]
        assert not list(project.iterdir())
        assert b"\x1b]0;[needs you] go\x07" in terminal.raw


@pytest.mark.parametrize("way", ["quit", "SIGTERM", "SIGHUP", "hang-up", "crash"])
def test_every_way_out_restores_saves_and_ends_the_children(server, project, home, configure, write, way):
    crash = "from bandstand.app.screens.chat import ChatScreen\n"
    # Faults in the screen are caught, so this one is passed off as the runtime's.
    crash += "ChatScreen.on_transcript_copy = lambda self, event: self.app.give_up(ZeroDivisionError())\n"
    write(home.settings / "crash.py", crash)
    configure(plugins=["crash"] * (way == "crash"), onHangup="stop")
    server.respond = cast([spawn("a"), "under way"], a=[SLEEPER])
    with Terminal("go", "--approval-policy", "high-risk", "--conversation", "my talk") as terminal:
        terminal.sees("under way")
        pid = terminal.until(lambda: pid_in(project / "pid"))
        if way == "hang-up":
            os.close(terminal.master)
            terminal.master = os.open(os.devnull, os.O_RDONLY)
            terminal.process.wait(20)
        else:
            keys = {"quit": "\x03\x03", "crash": "\x13c"}.get(way)
            terminal.send(keys) if keys else terminal.process.send_signal(getattr(signal, way))
            assert terminal.exit_status() == {"quit": 0, "crash": 1, "SIGTERM": 143, "SIGHUP": 129}[way]
            assert terminal.restored
            assert b"Resume with: bandstand --conversation 'my talk'" in terminal.raw
            assert b"Spent $0.0" in terminal.raw
            assert b"Traceback" not in terminal.raw
        assert not alive(pid)
        assert b'"state":"stopped"' in next(home.conversations.glob("*/a1.jsonl")).read_bytes()


def test_after_kill_9_the_conversation_continues_and_its_commands_are_gone(server, project):
    server.script([call("ls"), SLEEPER, call("ls")], "carried on")
    with Terminal("the task", "--approval-policy", "high-risk") as terminal:
        pid = terminal.until(lambda: pid_in(project / "pid"))
        terminal.process.kill()
        wait_until(lambda: not alive(pid))
    with Terminal("--continue") as terminal:
        terminal.sees("› the task", "interrupted")
        terminal.send("go on\r")
        terminal.sees("carried on")
    assert ["effect is unknown" in result for result in server.requests[-1].results] == [False, True, True]


def test_suspend_the_editor_and_copying_without_a_clipboard(server, project, write):
    editor = write(project / "editor", '#!/bin/sh\nprintf " edited" >> "$1"\n')
    editor.chmod(0o755)
    with Terminal(environment={"VISUAL": str(editor), "SSH_CONNECTION": "test", "DISPLAY": ""}) as terminal:
        terminal.ready().send("\x1a")
        terminal.until(
            lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_STOPPED and terminal.restored
        )
        terminal.process.send_signal(signal.SIGCONT)
        terminal.until(lambda: not terminal.restored and terminal.raw.count(b"low-risk") > 1)
        terminal.send("draft\x07")
        terminal.sees("› draft edited")
        terminal.send("\r")
        terminal.until(lambda: b"[done] draft edited" in terminal.raw)
        terminal.until(lambda: terminal.raw.count(b"\x07") > terminal.raw.count(b"\x1b]0;"))
        terminal.send("/copy\r")
        terminal.sees("only if the terminal allows")
        assert b"\x1b]52;c;b2s=" in terminal.raw
        assert "Copied" not in terminal.text()


def test_page_up_holds_its_place_and_no_color_has_no_colour(server):
    server.script(reply := held("".join(f"Line {n}.\n\n" for n in range(100, 200)), hold_after=50, size=11))
    with Terminal("go", size=(80, 24), environment={"NO_COLOR": "1"}) as terminal:
        terminal.sees("Line 149.")
        terminal.send("\x1b[5~")
        terminal.sees("Line 135.")
        reply.hold.set()
        terminal.sees("new output", "Line 135.")
        terminal.send("\x0c")
        terminal.sees("Line 199.")
        cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
        assert {cell.fg for cell in cells} | {cell.bg for cell in cells} == {"default"}
        terminal.resize(20, 5)
        terminal.send("still here")
        terminal.sees("still here")


def test_a_draft_survives_a_crash(server, home):
    with Terminal() as terminal:
        terminal.ready().send("half a thought")
        terminal.until(lambda: any(b"thought" in path.read_bytes() for path in home.data.glob("drafts/*.json")))
    with Terminal() as terminal:
        terminal.sees("› half a thought")


def test_broken_settings_end_the_chat_with_the_file_and_line(home, write):
    write(home.config_file, '{\n  "model": "a/b"\n  "theme": "dusk"\n}')
    with Terminal() as terminal:
        assert terminal.exit_status() == 1
        assert terminal.restored
        assert b"config.json, line 3" in terminal.raw


def test_the_agent_form_works_from_the_command_line(home):
    with Terminal("agent", "create") as terminal:
        terminal.sees("The agent's name")
        terminal.send("Scout\r")
        terminal.sees("write its file")
        terminal.send("save\r")
        assert terminal.exit_status() == 0
    assert (home.settings / "agents/scout.json").exists()


def test_brackets_are_shown_as_typed_in_the_chat_the_title_and_the_resume_picker(server):
    odd = "[/ [/src/x] [a=1,b]"
    server.script(Reply(f"said {odd}", [call("write_file", path="[b]f", content="x")]), Reply(status=400, error=odd))
    with Terminal(f"asked {odd}") as terminal:
        terminal.sees(f"› asked {odd}", f"said {odd}", "create a file  [b]f")
        terminal.until(lambda: terminal.send("\x0e") or "denied by you" in terminal.text())
        terminal.sees(f"rejected the request ({odd})")
        terminal.send(f"/theme {odd}\r")
        terminal.sees(f'There is no theme "{odd}"')
        assert f"] asked {odd}\x07".encode() in terminal.raw
    with Terminal("--resume") as terminal:
        terminal.sees("Resume", f"asked {odd}")
        terminal.send("\r")
        terminal.sees(f"› asked {odd}", "denied by you")


@pytest.mark.skipif(sys.platform != "linux" or "microsoft" in os.uname().release.lower(), reason="it needs xclip")
def test_agent_chat_copies_the_source_to_the_native_clipboard_and_follows_again_at_the_end(
    server, home, write, tmp_path
):
    xclip = write(
        tmp_path / "bin/xclip", f'#!/bin/sh\ncase "$*" in *-o*) cat {tmp_path}/c;; *) cat > {tmp_path}/c;; esac'
    )
    xclip.chmod(0o755)
    write(home.settings / "agents/s.json", {"name": "Scout"})
    source = "".join(f"**Line** {n}.\n\n" for n in range(100, 200)).strip()
    server.script(reply := held(source, hold_after=50, size=15))
    desktop = {"PATH": f"{xclip.parent}:/usr/bin:/bin", "DISPLAY": "none", "WAYLAND_DISPLAY": "", "SSH_CONNECTION": ""}
    with Terminal("agent", "chat", "scout", size=(80, 24), environment=desktop) as terminal:
        terminal.ready().send("go\r")
        terminal.sees("Scout", "Line 149.")
        terminal.send("\x1b[5~")
        terminal.sees("Line 135.")
        terminal.send("\x1b[6~")
        terminal.sees("Line 149.")
        reply.hold.set()
        terminal.until(lambda: "Line 199." in terminal.text() and b"[done]" in terminal.raw)
        terminal.send("/copy\r")
        terminal.sees("Copied")
        assert (tmp_path / "c").read_text() == source
        terminal.send("/quit\r")
        assert terminal.exit_status() == 0


def test_the_demo_is_labelled_and_shows_a_team_without_a_key(project, home):
    with Terminal("--demo") as terminal:
        terminal.sees("Scripted tour", "running")
        terminal.send("\x03\x03")
        assert (terminal.exit_status(), terminal.restored) == (0, True)
    assert not (list(project.iterdir()) or home.conversations.exists())
