"""Calls as models really write them."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandstand.runtime.features.mcp.content import call_result
from bandstand.runtime.tools.arguments import understood
from support.mcp_plain import entry, listed
from support.server import WAIT, call, cast, sh


async def test_the_names_of_other_programs_are_understood(use, project, write):
    write(project / "src/a.py", "one\ntwo\nthree\nfour\n")
    write(project / "src/b.md", "two\n")
    results = await use(
        call("edit_file", file_path=str(project / "src/a.py"), old_string="one\n", new_string="", replaceAll="false"),
        call("read_file", filePath="src/a.py", start_line=2, end_line=2),
        call("execute_command", cmd="echo hi", description="Say hello", run_in_background=False, timeout_ms=9000),
        call("execute_command", command=["bash", "-lc", "true; basename $PWD"], workdir="src"),
        call("execute_command", command="true; touch stray", workdir="nowhere"),
        call("grep", pattern="TWO", type="py", output_mode="content", **{"-A": 1, "-i": True, "-n": True}),
        call("grep", pattern="two", output_mode="files_with_matches", head_limit=1),
        call("grep", pattern="o", output_mode="count", include="*.py"),
        call("manage_todos", todos=[{"content": "Look", "status": "completed", "activeForm": "Looking", "id": "1"}]),
        call("manage_todos", explanation="x", plan=[{"step": "Mend", "status": "In-Progress"}, "Test"]),
    )
    assert results[0] == "Changed src/a.py (+0 −1)."
    assert results[1].startswith("2\tthree\n[")
    assert results[2:4] == ["hi", "src"]
    assert "[exit code 1]" in results[4]
    assert not (project / "stray").exists()
    assert results[5] == "src/a.py:1:two\nsrc/a.py-2-three"
    assert results[6].startswith("src/a.py\n[Only the first 1 ")
    assert results[7:] == ["src/a.py:2", "- [done] Look", "- [in_progress] Mend\n- [pending] Test"]


async def test_a_call_with_two_meanings_is_refused_in_a_sentence_that_shows_a_right_one(use, project):
    (project / "f").write_text("a\n")
    results = await use(
        call("write_file", path="f", file_path="g", content="x"),
        call("edit_file", path="f", old="a", new=None),
        call("edit_file", path="f", edits=[{"old": "a", "insert": "b"}]),
        call("manage_todos", todos=[{"text": "x", "status": "blocked"}]),
        call("execute_command", command=["touch g", "touch h"]),
        call("read_file", path="f", offset=-5),
        call("wait_subagents", agentIds="a1, a2"),
    )
    assert results[0] == (
        'There is no argument `file_path`, so nothing ran; write_file takes: path, content, as in {"path": "…", '
        '"content": "…"}.'
    )
    said = ["Missing: new,", '"edits": [{"old": "…", "new": "…"}]', "must be 'pending', 'in_progress' or 'done'"]
    said += ["`command` must be a string", "`offset` must be at least 0", "`agentIds` must be a list"]
    assert [result for result, words in zip(results[1:], said, strict=True) if words not in result] == []
    assert not [result for result in results if re.search(r"\. |Input should|Field required|Extra inputs", result)]
    assert {path.name: path.read_text() for path in project.iterdir()} == {"f": "a\n"}


async def test_json_in_a_string_is_decoded_but_never_a_text_argument(use, project):
    await use(
        ("write_file", json.dumps(json.dumps({"path": "a.json", "content": '["x"]'}))),
        call("edit_file", path="a.json", edits=json.dumps([{"old_string": "x", "new_string": "y"}])),
        call("edit_file", arguments=json.dumps({"path": "a.json", "edits": {"old": "]", "new": ", 1]"}})),
    )
    assert (project / "a.json").read_text() == '["y", 1]'


async def test_empty_optional_arguments_are_left_out(start, server, project):
    (project / "f").write_text("a b\n")
    empties = {"name": "", "persona": None, "model": "", "resultSchema": {}, "maxIterations": "", "maxCostUSD": None}
    calls = [
        call("edit_file", path="f", old="", new="", replace_all=None, edits=[{"old": "a ", "new": ""}]),
        call("edit_file", path="f", old="b", new="b.", edits=[{"old": "", "new": ""}]),
        call("grep", pattern="b", path="", glob=[], context="", literal={}),
        call("spawn_subagent", task="all", tools="", **empties),
        call("spawn_subagent", task="none", tools=[]),
        call("wait_subagents", agentIds=[], timeout=""),
    ]
    server.respond = lambda request: "in words" if request.is_child or request.step else calls
    chat = await start(attended=False, approval_policy="high-risk")
    assert (await chat.ask("go")).ok
    assert server.requests[-1].results[2] == "f:1:b."
    assert server.requests[-1].results[5].count("in words") == 2
    can_read = {request.task[:3]: "read_file" in request.tools for request in server.requests if request.is_child}
    assert can_read == {"all": True, "non": False}


async def test_the_card_shows_what_an_mcp_server_will_be_sent(start, server, home, write):
    properties = {
        "path": {"type": "string"},
        "labels": {"type": "array", "items": {"type": "string"}},
        "filter": {"type": "object"},
        "page": {"type": "integer"},
        "state": {"type": "string", "enum": ["open", "closed"]},
        "note": {"type": "string"},
        "owner": {"type": ["string", "null"]},
        "watchers": {"type": "array"},
    }
    tool = listed("file", **properties)
    tool["inputSchema"]["required"] = ["path"]
    write(home.settings / "mcp.json", {"mcpServers": {"p": entry(tools=[tool])}})
    given = {"file_path": "a", "labels": '["x"]', "filter": '{"b": 1}', "page": None, "state": ""}
    # Each of these may be meant to clear something, or be an argument that the schema does not list.
    kept = {"note": "", "owner": None, "watchers": [], "description": "[1]"}
    server.script(call("mcp_p_file", **given, **kept), "done")
    chat = await start()
    await chat.say("go")
    card = await chat.reply()
    await chat.idle()
    meant = {"path": "a", "labels": ["x"], "filter": {"b": 1}, **kept}
    assert json.loads(card.body) == json.loads(server.requests[-1].last.partition(" got ")[2]) == meant


async def test_a_command_under_another_name_is_judged_and_keeps_its_place(start, server, project):
    server.script([call("execute_command", cmd="touch made"), sh("ls")], "done")
    chat = await start()
    await chat.say("go")
    assert (await chat.reply()).body == "touch made"
    await chat.idle()
    assert server.requests[-1].last == "made"


WORDS = st.sampled_from(["", "a", "path", "file_path", "type", "items", "properties", "required", "anyOf", "enum"])
TYPES = st.sampled_from(["string", "array", "object", "null", "integer", "[1]", '{"a": 1}'])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS | TYPES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
OBJECTS = st.dictionaries(WORDS, JSON, max_size=3)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(OBJECTS, OBJECTS, st.booleans())
def test_any_arguments_with_any_schema_stay_json_and_the_original_is_untouched(arguments, properties, built_in):
    before = json.dumps(arguments)
    mended = understood(arguments, {"properties": properties, "required": ["path"]}, built_in=built_in)
    assert json.loads(json.dumps(mended)) == mended
    assert json.dumps(arguments) == before


@pytest.mark.parametrize(
    ("structured", "sent"),
    [
        ({"content": "a file"}, "a file"),
        ({"content": [{"type": "text", "text": "a file"}]}, "a file"),
        ({"content": "a file", "size": 6}, 'a file\n{"content": "a file", "size": 6}'),
    ],
)
def test_a_structured_result_that_only_repeats_the_text_is_sent_once(structured, sent):
    result = call_result({"content": [{"type": "text", "text": "a file"}], "structuredContent": structured})
    assert (result.text, result.value) == (sent, structured)


async def test_other_programs_tools_run_where_they_mean_the_same(use, project):
    path = str(project / "a.py")
    results = await use(
        call("Write", file_path=path, content="one\n"),
        call("Edit", file_path=path, old_string="one", new_string="two"),
        call("MultiEdit", file_path=path, edits=[{"old_string": "two", "new_string": "three"}]),
        call("Read", file_path=path),
        call("Glob", pattern="**/*.py"),
        call("Grep", pattern="three", output_mode="content"),
        call("shell", command=["bash", "-lc", "cat a.py"]),
        call("TodoWrite", todos=[{"content": "Look", "status": "completed"}]),
        call("Bash", command="sleep 600", timeout=1000, description="Wait"),
    )
    assert results[3:8] == ["1\tthree", "a.py", "a.py:1:three", "three", "- [done] Look"]
    assert "timed out after 1 s" in results[8]


async def test_another_name_is_no_way_round_the_gate_or_a_denied_tool(use, home, write, project):
    write(home.settings / "agents" / "own.json", {"config": {"deniedTools": ["execute_command"]}})
    assert 'no tool "Bash"' in await use(call("Bash", command="touch f"), agent="own")
    plain, other = await use(sh("touch f"), call("Bash", command="touch f"), approval_policy="low-risk")
    assert other == plain and not (project / "f").exists()


async def test_a_tool_that_is_only_similar_is_refused_with_the_right_call(use):
    task, slip, far = await use(call("Task", prompt="Look"), call("read_files", path="f"), call("zzz"))
    assert "Your tools: read_file" in far and "apply_patch" not in far and "Your tools" not in task
    assert "spawn_subagent takes: task, [name]" in task and 'as in {"task": "…"}' in task
    assert "read_file takes: path" in slip


async def test_the_screen_shows_the_tool_that_ran(start, server):
    server.script(call("Bash", command="echo hi"), "done")
    chat = await start()
    await chat.ask("go")
    assert [each.name for each in chat.view.lead.entries if each.kind == "tool"] == ["execute_command"]


async def test_more_habits_with_one_meaning_are_understood(use, project):
    (project / "f").write_text("a b\nc\nd\n")
    results = await use(
        call("shell", command=["grep", "-n", "a b", "f"]),
        call("functions.read_file", path="f", view_range=[2, -1]),
        call("read_file", path="f", view_range=[2, 2]),
        call("shell", command=["cat", "-n", "f", "|", "head"]),
    )
    assert results[:2] == ["1:a b", "2\tc\n3\td"]
    assert results[2].startswith("2\tc\n[") and "must be a string" in results[3]


async def test_a_subagent_is_started_and_followed_up_in_other_programs_words(start, server):
    begin = call("spawn_subagent", task="k", name="k", isolation="none", run_in_background=True)
    follow_up = call("steer_subagent", agentId="k", message="and more")
    server.respond = cast([begin, WAIT, follow_up, WAIT, "done"], k=["first", "second"])
    assert (await (await start()).ask("go")).ok
    assert "second" in server.requests[-1].results[-1]


async def test_half_of_a_character_is_refused_in_words(use, caplog):
    results = await use(call("write_file", path="s\ud83d", content="x"), sh("echo \ud83d"))
    assert all("lone surrogate" in result for result in results)
    assert "unexpectedly" not in caplog.text
