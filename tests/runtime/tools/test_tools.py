import os
import re
import shutil
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bandstand.runtime import Options
from bandstand.runtime.api import updates as up
from bandstand.runtime.tools.textfile import TextFile
from support.driving import Driven, alive, pid_in, until
from support.server import Reply, call, sh


@pytest.mark.parametrize(
    "before",
    [
        b"one\ntwo\nthree\n",
        b"one\r\ntwo\r\nthree\r\n",
        b"zero\none\r\ntwo\nthree\r\n",
        b"\xef\xbb\xbfone\ntwo\nthree\n",
        b"one\ntwo\nthree",
        "\ufeffone\r\ntwo\r\nthree é".encode("utf-16-le"),
    ],
)
async def test_an_edit_keeps_every_other_byte(use, project, before):
    (project / "f").write_bytes(before)
    await use(call("edit_file", path="f", old="one\ntwo\nthree", new="one\nTWO\nthree"))
    encoding = "utf-16-le" if before.startswith(b"\xff\xfe") else "utf-8"
    assert (project / "f").read_bytes() == before.replace("two".encode(encoding), "TWO".encode(encoding))


LINES = st.lists(st.tuples(st.text("ab é\t", max_size=4), st.sampled_from(["\n", "\r\n"])), min_size=1, max_size=8)


@given(LINES, st.data())
def test_editing_any_span_of_any_file_changes_only_the_word(lines, data):
    at = data.draw(st.integers(0, len(lines) - 1))
    lines[at] = lines[at][0] + "OLD", lines[at][1]
    first, last = data.draw(st.integers(0, at)), data.draw(st.integers(at, len(lines) - 1))
    text, old = "".join(line + end for line, end in lines), "\n".join(line for line, _ in lines[first : last + 1])
    assert TextFile(text).edited(old, old.replace("OLD", "NEW"), replace_all=False) == text.replace("OLD", "NEW")


@pytest.mark.parametrize("data", ["café word".encode("latin-1"), "表示 word".encode("shift_jis"), b"\0\1 word"])
async def test_other_encodings_are_refused_untouched(use, project, data):
    (project / "f").write_bytes(data)
    results = await use(call("edit_file", path="f", old="word", new="x"), call("write_file", path="f", content="x"))
    assert all("Nothing was written" in result for result in results)
    assert (project / "f").read_bytes() == data


async def test_edit_errors_say_what_to_do(use, project):
    (project / "f").write_text("a = 1\nif x:\n    a = 1\n")
    results = await use(
        call("edit_file", path="f", old="a = 1", new="b"),
        call("edit_file", path="f", old="if x:\n\ta = 1", new="if y:\n\ta = 1"),
        call("edit_file", path="missing", old="a", new="b"),
        call("edit_file", path="f", old="a"),
        call("edit_fiel", path="f"),
        call("edit_file", path="f", old="a = 1", new="b", replace_all=True),
    )
    expected = [
        "occurs 2 times",
        "matched at line 2",
        "write_file",
        "Missing: new",
        'mean "edit_file"',
        "+2 −2",
    ]
    assert [words in result for words, result in zip(expected, results, strict=True)] == [True] * 6


@pytest.mark.parametrize(("change", "kept"), [(lambda f: f.write_text("old, mine"), "old, mine"), (os.utime, "new")])
async def test_a_change_while_the_approval_is_open_refuses_the_write(start, server, project, change, kept):
    (project / "f").write_text("old")
    server.script(call("edit_file", path="f", old="old", new="new"), "done")
    chat = await start()
    await chat.say("go")
    await chat.asked()
    change(project / "f")
    await chat.reply()
    await chat.idle()
    assert (project / "f").read_text() == kept
    assert ("nothing was written" in server.requests[-1].last) == (kept != "new")


async def test_two_children_edit_one_executable_through_a_link(start, server, project):
    (project / "run.sh").write_text("a\nb\n")
    (project / "run.sh").chmod(0o751)
    (project / "link").symlink_to("run.sh")
    edits = {
        "A": call("edit_file", path="run.sh", old="a", new="A"),
        "B": call("edit_file", path="link", old="b", new="B"),
    }

    def respond(request):
        if request.is_child:
            return request.last if request.step else edits[request.task]
        return "done" if request.step else [call("spawn_subagent", task=task) for task in edits]

    server.respond = respond
    chat = await start(attended=False, approval_policy="high-risk")
    await chat.ask("go")
    assert (project / "run.sh").read_text() == "A\nB\n"
    assert (project / "link").is_symlink()
    assert (project / "run.sh").stat().st_mode & 0o777 == 0o751


async def test_reading_pages_and_refuses_what_is_not_text(use, project):
    (project / "long").write_text("".join(f"line {n}\n" for n in range(1, 20_001)))
    (project / "binary").write_bytes(b"\0" * 99)
    (project / "latin").write_bytes(b"caf\xe9")
    (project / "huge").write_text("x" * 20_000_000)
    os.mkfifo(project / "fifo")
    paths = ("long", "binary", "latin", "huge", "fifo", "missing", ".")
    long, binary, latin, huge, fifo, missing, folder, part = await use(
        *(call("read_file", path=path) for path in paths), call("read_file", path="long", offset=7, limit=2)
    )
    assert re.search(r"\n(\d+)\tline \1\n\[lines 1–\d+ of 20,000; read on with offset=", long)
    assert part.startswith("7\tline 7\n8\tline 8\n[")
    assert "binary file of 99 bytes" in binary
    assert latin.startswith("1\tcaf\\xe9")
    assert len(huge) < 31_000
    assert ["regular" in fifo, "No such file" in missing, "folder" in folder] == [True] * 3


@pytest.mark.parametrize("repository", [True, False])
@pytest.mark.parametrize("ripgrep", [True, False])
async def test_searches_respect_gitignore(use, project, write, request, monkeypatch, repository, ripgrep):
    which = shutil.which
    if ripgrep and not which("rg"):
        pytest.skip("ripgrep is not installed")
    monkeypatch.setattr(shutil, "which", lambda name: which(name) if ripgrep or name != "rg" else None)
    if repository:
        request.getfixturevalue("git")
    files = {".gitignore": "build/\n*.log\n", "src/.gitignore": "gen.py\n!keep.log\n"}
    files |= dict.fromkeys(["src/a.py", "src/gen.py", "src/keep.log", "build/b.py", "c.log", ".env"], "x\r\nneedle\r\n")
    for name, text in files.items():
        write(project / name, text)
    os.mkfifo(project / "fifo")
    (project / "alias").symlink_to(".env")
    found, matches, narrowed, bad = await use(
        call("find", pattern="*.{py,log}"),
        call("grep", pattern="(?i)NEEDLE$"),
        call("grep", pattern="needle", path="src", glob="*.py"),
        call("grep", pattern="("),
    )
    assert found == "src/a.py\nsrc/keep.log"
    assert matches.startswith("src/a.py:2:needle\nsrc/keep.log:2:needle\n[Not searched, as likely secrets: .env.")
    assert narrowed == "src/a.py:2:needle"
    assert "not valid" in bad


async def test_cd_moves_later_calls(use, project, write):
    write(project / "src/a.txt", "A")
    _, listed, where = await use(call("cd", path="src"), call("ls"), sh("pwd"))
    assert (listed, where) == ("a.txt", str(project / "src"))


async def test_independent_calls_run_together_and_the_others_in_order(use, project):
    os.mkfifo(project / "pipe")
    os.mkfifo(project / "back")

    def feed():  # Opening each pipe blocks until its reader has started, and the second is opened first.
        for name in ("back", "pipe"):
            (project / name).write_text(name)

    threading.Thread(target=feed, daemon=True).start()
    results = await use(sh("cat pipe"), sh("cat back"), call("write_file", path="f", content="new"), sh("cat f"))
    assert [results[0], results[1], results[3]] == ["pipe", "back", "new"]


async def test_output_shows_while_the_command_runs(start, server, project):
    server.script(sh("echo early; until [ -e go ]; do sleep 0.01; done; echo late; exit 3"), "done")
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until(lambda: chat.view.lead.entries[-1].text == "early\n")
    (project / "go").touch()
    await chat.idle()
    assert server.requests[-1].last == "early\nlate\n[exit code 3]"


async def test_a_long_result_is_whole_behind_its_id(start, server):
    def respond(request):
        if request.step == 1:
            result_id, offset = re.search(r'id="(\w+)", offset=(\d+)', request.last).groups()
            return call("retrieve_tool_result", id=result_id, offset=int(offset))
        return "done" if request.step else sh("seq 100000")

    server.respond = respond
    await (await start(approval_policy="high-risk")).ask("go")
    cut, rest = server.requests[-1].results
    assert cut.endswith("\n100000")
    assert "".join(f"{n}\n" for n in range(1, 100_001)).startswith(cut.split("\n[…")[0] + rest.split("\n[")[0])


async def test_a_shell_that_leaves_a_process_returns_and_says_so(server, project):
    server.script(sh("sleep 60 & echo $! > pid; echo ok"), "done")
    async with Driven(Options(approval_policy="high-risk")) as chat:
        await chat.ask("go")
        assert re.match(r"ok\n\[still running in the background as c1: .*sleep 60", server.requests[-1].last)
        assert alive(pid_in(project / "pid"))
    assert not alive(pid_in(project / "pid"))


STUBBORN = "echo partial; timeout 99 sh -c 'trap \"\" TERM; echo $$ > pid; while :; do sleep 0.05; done' | cat"


async def test_a_timeout_ends_a_pipeline_that_ignores_term(use, project):
    assert re.match(r"partial\n(Terminated\n)*\[timed out after 1 s", await use(sh(STUBBORN, timeout=1)))
    assert not alive(pid_in(project / "pid"))


async def test_interrupting_the_second_of_three_calls(start, server, project):
    server.script([sh("touch one"), sh(STUBBORN), sh("touch three")], "after")
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    pid = await until(lambda: pid_in(project / "pid"))
    chat.interrupt()
    await until(lambda: not alive(pid))
    assert (await chat.ask("and now?")).ok
    first, second, third = server.requests[-1].results
    assert first == "(no output)"
    assert re.search(r"effect is unknown.*\npartial", second, re.DOTALL)
    assert third.startswith("Not run")
    assert not (project / "three").exists()


async def test_nothing_can_wait_for_a_person(use, git, project):
    (project / "f").write_text("x")
    git("add", "f")
    results = await use(sh("cat"), sh("read x < /dev/tty"), sh("git commit"))
    assert results[0] == "(no output)"
    assert all("[exit code 1]" in result for result in results[1:])


async def test_floods_and_bad_bytes_are_bounded(use):
    flood, line, bad = await use(
        sh("yes", timeout=1), sh("head -c 20000000 /dev/zero | tr '\\0' x"), sh(r"printf 'a\xffb\0'")
    )
    assert max(len(flood), len(line)) < 31_000
    assert "retrieve_tool_result" in line
    assert bad == r"a\xffb\x00"


async def test_background_commands_can_be_read_and_stopped(start, server, project):
    steps = [sh("echo ready; echo $$ > pid; sleep 60", background=True), sh("until [ -s pid ]; do sleep 0.01; done")]
    steps += [call("read_command_output", id="c1"), call("stop_command", id="c1"), call("stop_command", id="c9")]
    server.script(*steps, "done")
    await (await start(approval_policy="high-risk")).ask("go")
    *_, read, stopped, unknown = server.requests[-1].results
    assert (read, stopped) == ("ready\n[still running]", "[stopped]")
    assert "Yours: c1" in unknown
    assert not alive(pid_in(project / "pid"))


async def test_keys_reach_neither_commands_nor_the_log(use, home, project, monkeypatch, configure):
    key = "sk-test-0123456789abcdef"
    for name, value in {"OPENAI_API_KEY": key, "DEPLOY_TOKEN": "hidden", "NPM_TOKEN": "passed"}.items():
        monkeypatch.setenv(name, value)
    configure(passEnv=["NPM_TOKEN"])
    (project / "leak").write_text(key)
    environment, leak = await use(sh('echo "$OPENAI_API_KEY,$DEPLOY_TOKEN,$NPM_TOKEN"'), sh("cat leak"))
    assert (environment, leak) == (",,passed", "[key hidden]")
    assert not any(key.encode() in path.read_bytes() for path in home.data.rglob("*") if path.is_file())


@pytest.mark.parametrize("blank", ["", " \n"])
async def test_blank_replies_and_early_interrupts_leave_a_working_history(start, server, blank):
    server.script(blank, Reply("never", hold=threading.Event()), "fine")
    chat = await start()
    assert (await chat.ask("one")).error == "The model gave an empty answer."
    await chat.say("two")
    await until(lambda: len(server.requests) == 2)
    chat.interrupt()
    await chat.idle()
    assert (await chat.ask("three")).answer == "fine"
    assert server.requests[-1].last == "one\n\ntwo\n\nthree"


async def test_a_repeated_failure_is_told_then_paused(start, server):
    server.respond = lambda request: call("read_file", path="missing")
    chat = await start()
    await chat.say("go")
    request = await chat.asked()
    assert "same failing call 6 times" in request.title
    assert ["Change your approach" in each.last for each in server.requests] == [False] * 3 + [True] + [False] * 2
    await chat.reply(False)
    await chat.idle()
    assert len(server.requests) == 6


async def test_many_different_reads_are_no_loop(start, server):
    server.respond = lambda request: call("read_file", path=f"missing-{request.step}") if request.step < 50 else "done"
    chat = await start()
    assert (await chat.ask("go")).ok
    assert not chat.of(up.Asked)
    assert not server.requests[-1].says("Change your approach")


async def test_queued_messages_are_read_before_the_next_call_or_returned(start, server):
    hold = threading.Event()
    server.script(Reply(calls=[call("ls")], hold=hold), Reply("never", hold=threading.Event()))
    chat = await start()
    await chat.say("first")
    await until(lambda: server.requests)
    for text in ("second", "taken back"):
        await chat.say(text)
    await chat.do(chat.take_back())
    assert chat.view.lead.queue == ["second"]
    hold.set()
    await until(lambda: len(server.requests) == 2)
    assert (server.requests[1].last, chat.view.lead.queue) == ("second", [])
    await chat.say("third")
    chat.interrupt()
    await chat.idle()
    assert [each.text for each in chat.of(up.DraftReturned)] == ["taken back", "third"]


async def test_quitting_ends_a_pipeline_that_ignores_term_and_saves_its_output(server, project):
    server.script(sh(STUBBORN))
    async with Driven(Options(approval_policy="high-risk"), id="t") as chat:
        await chat.say("go")
        pid = await until(lambda: pid_in(project / "pid"))
    assert not alive(pid)
    async with Driven(id="t") as chat:
        assert "partial" in chat.engine.team.lead.history.messages[-1]["content"]
