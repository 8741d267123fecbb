import json
import os
import signal
import subprocess
import sys

import pytest

from support.driving import alive, pid_in, wait_until
from support.server import WAIT, Reply, call, cast, held, spawn
from support.terminal import BANDSTAND


def bandstand(*arguments, stdin=b"", **variables):
    done = subprocess.run(
        [BANDSTAND, *arguments], input=stdin, capture_output=True, env=os.environ | variables, check=False
    )
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_stdout_holds_the_answer_alone_and_input_is_appended(server):
    server.script(Reply("Let me see.", [call("execute_command", command="touch m")]), "4")
    status, out, err = bandstand("run", "add", "these", "--reasoning", "low", stdin="2 and 2".encode("utf-16"))
    assert (status, out) == (0, "4\n")
    assert "Declined execute_command touch m" in err
    assert (server.requests[0].last, server.requests[0].body["reasoning_effort"]) == ("add these\n\n2 and 2", "low")


def test_json_and_events_cover_the_whole_tree_and_spend_agrees(server):
    server.respond = cast([spawn("a"), WAIT, "4"], a=["child"])
    status, out, err = bandstand("run", "--json", "--events", "--conversation", "my id", stdin=b"go")
    result = json.loads(out)
    prompt, completion = (
        sum(getattr(each, name) for each in server.requests) for name in ("prompt_tokens", "completion_tokens")
    )
    assert (status, result["ok"], result["answer"], result["conversationId"]) == (0, True, "4", "my id")
    assert result["tokenUsage"] == {
        "promptTokens": prompt,
        "completionTokens": completion,
        "totalTokens": prompt + completion,
    }
    assert result["costUSD"] == pytest.approx((prompt * 2 + completion * 10) / 1e6)
    assert result["toolCalls"][0] == {"id": "call_1", "name": "spawn_subagent", "arguments": spawn("a")[1]}
    events = [json.loads(line) for line in err.splitlines()]
    assert {(each["type"], each["agent"]) for each in events} >= {
        ("stream", "lead"),
        ("spent", "a1"),
        ("run_ended", "a1"),
    }
    spent = json.loads(bandstand("spend", "--json")[1])
    assert (spent["costUSD"], set(spent["byAgent"])) == (pytest.approx(result["costUSD"]), {"default", "a"})
    assert "openai/scripted" in bandstand("spend")[1]


def test_continuing_works_under_an_ascii_locale_and_keeps_the_flags(server, configure):
    configure(apiBase=None)
    server.respond = lambda request: "🎺 \u2028 é"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert bandstand("run", "--api-base", server.url, stdin="🎺 one".encode(), **ascii_only)[0] == 0
    assert bandstand("run", "--continue", "two", **ascii_only)[0] == 0
    assert [message["content"] for message in server.requests[-1].messages[1:]] == ["🎺 one", "🎺 \u2028 é", "two"]


@pytest.mark.parametrize(
    ("arguments", "reply", "status", "words"),
    [
        (["go", "--max-iterations", "2"], call("ls"), 1, "limit of 2 iterations"),
        (["go", "--timeout", "1500"], held(), 1, "--timeout"),
        (["go", "--max-cost", "0.05"], Reply("word " * 900, [call("ls")], size=9999), 1, "--max-cost"),
        (["go"], Reply(status=401), 1, "OPENAI_API_KEY"),
        (["go"], Reply("cut", finish="length"), 1, "output limit"),
        (["go", "--agent", "nobody"], None, 1, "no agent"),
        (["go", "--backend", "fast"], None, 1, "no backend"),
        (["go", "--continue"], None, 1, "no conversation to continue"),
        (["go", "--max-cost", "lots"], None, 2, "dollars"),
        ([], None, 2, "no prompt"),
    ],
)
def test_a_failure_is_one_object_with_its_cause(server, arguments, reply, status, words):
    server.respond = lambda request: reply
    code, out, _ = bandstand("run", "--json", *arguments)
    result = json.loads(out)
    assert (code, result["ok"]) == (status, False)
    assert words in result["error"]
    assert (result["costUSD"] > 0) == (
        words in ("limit of 2 iterations", "--max-cost", "output limit")
    ) or words == "--timeout"


def test_with_no_model_or_no_terminal_it_says_what_to_do():
    status, out, err = bandstand("run", "hi")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "ANTHROPIC_API_KEY" in err
    status, _, err = bandstand("hello")
    assert (status, "bandstand run" in err) == (2, True)


def test_an_oversized_prompt_is_refused(server):
    assert "2 million" in bandstand("run", stdin=b"x" * 2_000_001)[2]
    assert not server.requests


def test_an_interrupt_exits_130_and_ends_commands(server, project):
    server.script(call("execute_command", command="echo $$ > pid; sleep 60"))
    command = [BANDSTAND, "run", "go", "--json", "--approval-policy", "high-risk"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        pid = wait_until(lambda: pid_in(project / "pid"))
        process.send_signal(signal.SIGINT)
        assert (json.loads(process.stdout.read())["ok"], process.wait()) == (False, 130)
    assert not alive(pid)


def imported_by(code):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    return set(
        subprocess.run(
            [sys.executable, "-c", listing + code], capture_output=True, text=True, stdin=subprocess.DEVNULL, check=True
        ).stderr.split()
    )


def test_only_what_is_needed_is_imported(server):
    main = "from bandstand.app.cli import main; sys.argv[1:] = {!r}; main()".format
    assert imported_by(main(["--help"])).isdisjoint({"textual", "litellm", "pydantic", "aiohttp"})
    assert imported_by(main(["run", "hi"])).isdisjoint({"textual", "litellm", "mcp", "pydantic_monty", "pypdf"})
    assert imported_by("import bandstand.app.application").isdisjoint({"litellm", "pydantic", "aiohttp", "yaml"})
    the_parent = imported_by("import bandstand.app.main, bandstand.app.supervisor")
    assert the_parent.isdisjoint({"click", "socket", "logging", "dataclasses"})


def test_agents_from_the_command_line(server, home):
    status, _, err = bandstand(
        "agent", "create", "--name", "Code Reviewer", "--model", "openai/gpt-5.4", "--denied-tools", "write_fiel,Shell"
    )
    assert (status, 'Did you mean "write_file"?' in err) == (0, True)
    assert bandstand("agent", "create", "--name", "Code Reviewer")[0] == 1
    path = home.settings / "agents/code-reviewer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"colour": "red"}))
    bandstand("agent", "edit", "code reviewer", "--persona", "researcher", "--max-context-tokens", "60000")
    _, out, err = bandstand("agent", "show", "code-reviewer")
    shown = json.loads(out)
    assert shown["config"]["llm"] == {"provider": "openai", "model": "gpt-5.4", "maxContextTokens": 60000}
    assert (shown["colour"], '"colour" is unknown' in err) == ("red", True)
    assert "Code Reviewer" in bandstand("agent", "list")[1]
    assert bandstand("agent", "delete", "code-reviewer")[0] == 2
    assert (bandstand("agent", "delete", "code-reviewer", "--yes")[0], path.exists()) == (0, False)


def test_doctor_and_completion(server, configure, dead_address):
    status, out, _ = bandstand("doctor")
    assert (status, "openai/scripted" in out, "Sandbox" in out) == (0, True, True)
    configure(apiBase=dead_address, modle="x")
    status, out, _ = bandstand("doctor")
    assert (status, "Start the server" in out, 'Did you mean "model"?' in out) == (1, True, True)
    assert "_BANDSTAND_COMPLETE" in bandstand("completion", "zsh")[1]
    for words, offered in (
        ("bandstand r", "run"),
        ("bandstand run --approval-policy w", "workspace"),
        ("bandstand --dem", "--demo"),
    ):
        asked = {"_BANDSTAND_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert bandstand(**asked)[1].strip() == f"plain,{offered}"


def test_an_unknown_price_is_null(server, configure):
    configure(apiBase="http://models.example.invalid/v1", models={})
    status, out, _ = bandstand("run", "--json", "hi", http_proxy=server.root)
    assert (status, json.loads(out)["costUSD"]) == (0, None)


def test_doctor_says_why_there_is_no_sandbox(server, project):
    assert ("not installed" if sys.platform == "linux" else "needs Linux") in bandstand("doctor", PATH=str(project))[1]


@pytest.mark.parametrize(("word", "meant"), [("resume", "--resume"), ("docter", "doctor")])
def test_a_lone_word_that_is_nearly_a_command_is_not_sent_as_a_prompt(word, meant):
    status, _, err = bandstand(word)
    assert status == 2 and f"Did you mean: bandstand {meant}" in err
    assert "needs a terminal" in bandstand("--", word)[2]
