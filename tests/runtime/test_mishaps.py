"""Mistaken options, odd files and exhausted limits: each gets a true message, or does no harm."""

import errno
import json

import pytest

from bandstand.runtime import Options
from bandstand.runtime.base.decoding import to_text
from bandstand.runtime.base.json_edit import with_key
from bandstand.runtime.config.settings import save_settings
from bandstand.runtime.exceptions import ConfigError
from support.server import Reply, call


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"approval_policy": "readonly"}, "read-only, low-risk, workspace, high-risk"),
        ({"max_cost": "2"}, "max_cost must be a number of dollars"),
        ({"max_cost": float("nan")}, "max_cost must be"),
        ({"max_iterations": "5"}, "max_iterations must be"),
        ({"max_iterations": -1}, "max_iterations must be"),
        ({"reasoning": True}, "low, medium, high, disable"),
        ({"model": 5}, "model must be a string"),
    ],
)
def test_a_mistaken_option_is_refused_with_the_valid_values(given, told):
    with pytest.raises(ConfigError, match=told):
        Options(**given)


def test_unusual_options_that_work_are_accepted():
    Options(approval_policy="", model="", max_iterations=0, max_cost=0, reasoning="xhigh", backend="a-plugin")
    Options(max_cost=float("inf"), max_iterations=5.0)


async def test_choose_and_set_policy_refuse_mistakes_and_change_nothing(start):
    chat = await start(max_cost=1)
    mistakes = {
        chat.choose(approval_policy="read-only"): "set_policy.*read-only, low-risk",
        chat.choose(max_cost="2"): "number of dollars",
        chat.choose(maxcost=2): "no option.*max_cost",
        chat.set_policy("readonly"): "read-only, low-risk",
    }
    for future, told in mistakes.items():
        with pytest.raises(ConfigError, match=told):
            await chat.do(future)
    await chat.do(chat.choose(approval_policy=None))
    assert (chat.view.status.policy, chat.view.status.cap) == ("low-risk", 1)


def test_a_star_in_a_string_is_no_comment(home, write):
    write(home.config_file, '{"autoApprovedCommands": ["ls src/*", "ls */"], "theme": "dusk"}')
    save_settings(home, theme=None)
    assert json.loads(home.config_file.read_text())["autoApprovedCommands"] == ["ls src/*", "ls */"]


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ('{\n  "a": 1, // Why.\n  "b": 2\n}', None, '{\n  "a": 1 // Why.\n}'),
        ('{"a": 1, // Why.\n "b": 2}', None, '{"a": 1 // Why.\n }'),
        ('{\n  "b": 2,\n  "a": 1 // Why.\n}', None, '{\n  "a": 1 // Why.\n}'),
        ("{\n  // Why.\n}", 2, '{\n  "b": 2\n  // Why.\n}'),
    ],
)
def test_a_change_to_a_commented_file_leaves_no_stray_comma(text, value, expected):
    assert with_key(text, "b", value) == expected


async def test_a_latin_1_file_keeps_its_last_letter(start, server, project):
    for name in ("AGENTS.md", "menu.txt"):
        (project / name).write_bytes(f"{name} café".encode("latin-1"))
    server.script(call("read_file", path="menu.txt"), "ok")
    await (await start()).ask("see @menu.txt")
    system, message = (str(each["content"]) for each in server.requests[0].messages[:2])
    assert "AGENTS.md café" in system
    assert all("menu.txt caf\\xe9" in text for text in (message, server.requests[1].results[0]))
    assert [to_text(text.encode("latin-1")) for text in ("é", "aé", "âé")] == ["é", "aé", "âé"]


async def test_running_out_of_open_files_is_named_as_the_cause(start, configure, monkeypatch):
    def no_more_files(*arguments, **named):
        raise OSError(errno.EMFILE, "Too many open files")

    configure(maxRetries=0)
    chat = await start()
    monkeypatch.setattr("aiohappyeyeballs.start_connection", no_more_files)
    assert "ulimit -n" in (await chat.ask("go")).error


async def test_a_failed_turn_can_be_retried_after_a_compaction_and_a_restart(start, server):
    server.script(Reply(status=400), "went on")
    chat = await start(id="t")
    await chat.ask("go")
    await chat.do(chat.compact())
    await chat.idle()
    chat = await start(id=await chat.do(chat.fork()))
    await chat.do(chat.retry())
    await chat.idle()
    assert chat.engine.team.lead.ending.answer == "went on"
