"""What a subagent's role decides: its prompt, tools, limits and model."""

import json

import pytest
from conftest import MODEL, PRICE

from bandstand.runtime.api.commands.choices import Choose
from support.server import WAIT, ScriptedServer, call, cast, sh, spawn

CLAUDE, CODEX, OPENCODE = ".claude/agents/r.md", ".codex/agents/r.toml", ".opencode/agents/r.md"


@pytest.fixture
def other(monkeypatch):
    """A second provider: a local server."""
    other = ScriptedServer()
    monkeypatch.setenv("LLAMACPP_API_BASE", other.url)
    yield other
    other.close()
    assert not other.violations


@pytest.fixture
def delegate(start, server):
    """Has the lead start the role `r`, whose child gives these replies."""

    async def delegate(*replies, options=None, **arguments):
        server.respond = cast([spawn("a", **{"persona": "r"} | arguments), WAIT, "end"], a=[*replies, "ok"], b=["ok"])
        chat = await start(attended=False, **{"approval_policy": "high-risk"} | (options or {}))
        await chat.ask("go")
        return chat

    return delegate


def last_child(server):
    return [each for each in server.requests if each.is_child][-1]


def listing(request):
    tool = next(each["function"] for each in request.body["tools"] if each["function"]["name"] == "spawn_subagent")
    return tool["parameters"]["properties"]["persona"]["description"]


@pytest.mark.parametrize(
    ("name", "text", "has", "lacks"),
    [
        (CLAUDE, "---\ntools: Grep, Glob, Task\n---\nP", {"grep", "find", "spawn_subagent"}, {"read_file", "run_code"}),
        (CLAUDE, "---\ndisallowedTools: [Write, Bash]\n---\nP", {"edit_file"}, {"write_file", "execute_command"}),
        (CODEX, 'developer_instructions = "P"\nsandbox_mode = "read-only"', {"grep"}, {"write_file", "edit_file"}),
        (OPENCODE, "---\npermission:\n  edit: deny\n  bash: ask\n---\nP", {"execute_command"}, {"write_file"}),
        (OPENCODE, '---\ntools:\n  "*": false\n  grep: true\n---\nP', {"grep"}, {"read_file", "execute_command"}),
        (OPENCODE, "---\npermissions:\n- {action: shell, effect: deny}\n---\nP", {"grep"}, {"execute_command"}),
    ],
)
async def test_a_roles_file_narrows_its_tools(delegate, server, project, write, name, text, has, lacks):
    write(project / name, text)
    await delegate()
    child = last_child(server)
    assert child.system.startswith("P\n") and has <= set(child.tools) and lacks.isdisjoint(child.tools)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (CLAUDE, "---\ntools: Task, Bash(echo:*), Bash(ls *)\n---\nP"),
        (CLAUDE, "---\ndisallowedTools: Bash(touch:*), Write(**/*.key)\n---\nP"),
        (CODEX, 'description = "P"\nsandbox_mode = "read-only"'),
        (OPENCODE, '---\npermission:\n  bash:\n    "*": deny\n    "echo *": allow\n  edit: {"*.key": deny}\n---\nP'),
    ],
)
async def test_limits_on_commands_and_paths_hold_for_its_children_too(start, server, project, write, name, text):
    write(project / name, text)
    attempts = [sh("echo fine"), sh("echo && timeout 5 touch m"), sh("for a in 1; do touch m; done")]
    attempts.append(call("write_file", path="m.key", content="x"))
    server.respond = cast([spawn("a", persona="r"), WAIT, "end"], a=[spawn("b"), WAIT, "ok"], b=[attempts, "ok"])
    await (await start(attended=False, approval_policy="high-risk")).ask("go")
    results = [each for each in server.requests if each.task == "b"][-1].results
    assert results[0] == "fine" and all("Not run: the role r" in each for each in results[1:3])
    assert not list(project.glob("m*"))


async def test_an_unknown_tool_is_a_warning_and_never_an_empty_toolset(delegate, server, project, write):
    write(project / CLAUDE, "---\ntools: Read, Teleport\n---\nP")
    assert 'In the role r, "Teleport" is no tool here' in (await delegate()).notices()
    write(project / CLAUDE, "---\ntools: Teleport, mcp__absent__tool\n---\nP")
    assert not (await delegate()).child("a")
    assert "would have no tools: you have none of Teleport, mcp_absent_tool" in server.requests[-1].results[0]


async def test_its_effort_and_turns_apply_and_a_broken_file_is_named(delegate, server, project, write):
    write(project / CLAUDE, "---\neffort: low\nmaxTurns: 7\n---\nP")
    chat = await delegate(persona="R")
    assert (last_child(server).body["reasoning_effort"], chat.engine.team.find("a").spec.max_iterations) == ("low", 7)
    assert "reasoning_effort" not in server.requests[-1].body
    write(project / CLAUDE, "---\nmaxTurns: lots\n---\nP")
    await delegate()
    assert "r.md: its limit on turns must be a whole number" in server.requests[-1].results[0]


async def test_a_role_can_ask_for_a_private_copy(delegate, project, write, git):
    write(project / CLAUDE, "---\nisolation: worktree\n---\nP")
    git("add", ".")
    git("commit", "-qm", "Start")
    assert (await delegate()).engine.team.find("a").spec.isolation == "worktree"


async def test_a_child_keeps_its_role_when_the_file_goes(delegate, server, project, write):
    path = write(project / CLAUDE, "---\ntools: Read\n---\nP")
    chat = await delegate()
    path.unlink()
    await chat.ask("the file is gone")
    await chat.say("more", to=chat.child("a").id)
    await chat.idle()
    assert last_child(server).last == "more" and "write_file" not in last_child(server).tools


@pytest.mark.parametrize(("family", "model"), [("haiku", "claude-haiku-5-5"), ("sonnet", "claude-sonnet-5-5")])
async def test_a_family_means_the_newest_or_the_parents_own(delegate, server, speak, project, write, family, model):
    speak("messages")
    server.models = ["claude-haiku-4-5-20251001", "claude-haiku-5-5", "claude-sonnet-4-6"]
    write(project / CLAUDE, f"---\nmodel: {family}\n---\nP")
    await delegate()
    assert last_child(server).model == model


@pytest.mark.parametrize(("model", "why"), [("opus", "openai does not list it"), ("google/pro", "gemini has no key")])
async def test_a_model_that_is_out_of_reach_gives_way_with_a_warning(delegate, project, write, model, why):
    write(project.parent / CLAUDE, f"---\nmodel: {model}\n---\nP")
    assert f"The role r runs on {MODEL}, not {model}: {why}" in (await delegate()).notices()


async def test_the_users_own_roles_use_other_providers_under_the_one_cap(
    start, server, other, speak, configure, home, project, write, monkeypatch
):
    lead = speak("messages")
    gpt = ScriptedServer()
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key-for-tests")
    configure(models={lead: PRICE, MODEL: PRICE})
    write(project.parent / CLAUDE, "---\nmodel: llamacpp/scripted\n---\nSearch")
    config = {"llm": {"model": MODEL, "apiBase": gpt.url}, "deniedTools": ["Shell"], "tools": ["Memory"]}
    write(home.settings / "agents/critic.json", {"description": "Finds faults", "config": config})
    server.respond = cast([[spawn("a", persona="r"), spawn("c", persona="critic")], WAIT, "end"])
    gpt.respond = cast([], c=[spawn("d", persona="coder"), WAIT, "ok"], d=["ok"])
    try:
        chat = await start(attended=False, max_cost=5)
        await chat.ask("go")
        assert [each.task for each in other.requests] == ["a"] and {each.task for each in gpt.requests} == {"c", "d"}
        assert {"execute_command", "view_memory"}.isdisjoint(gpt.requests[0].tools)
        assert "anthropic-key" not in json.dumps([each.headers for each in (*other.requests, *gpt.requests)])
        costs = [agent.total.cost for agent in chat.view.agents.values()]
        assert chat.engine.budget.cost == pytest.approx(sum(costs)) and chat.child("c").total.cost > 0
        made = len(gpt.requests)
        await chat.do(chat.request(Choose({"max_cost": chat.engine.budget.cost})))
        await chat.say("more", to=chat.child("c").id)
        await chat.idle()
        assert len(gpt.requests) == made and chat.state("c") != "done"
    finally:
        gpt.close()


async def test_a_parent_cannot_choose_another_provider_or_undo_the_users(delegate, server, other, project, write):
    write(project.parent / CLAUDE, "---\nmodel: llamacpp/scripted\n---\nP")
    await delegate(persona="coder", model="llamacpp/scripted")
    assert "is not a model of openai" in server.requests[-1].results[0]
    await delegate(model="scripted")
    assert "The user has set the model of r" in server.requests[-1].results[0] and not other.requests


@pytest.mark.parametrize("number", [0, 10, 300])
async def test_the_list_of_roles_is_bounded_and_can_be_searched(delegate, server, project, write, number):
    for at in range(number):
        write(project / f".claude/agents/role-{at}.md", f"---\ndescription: Topic{at}! {'words ' * 100}\n---\nP")
    await delegate(persona="?topic9!")
    first = server.requests[0]
    assert len(listing(first)) < 1220 and ("role-9: Topic9! words" in listing(first)) == (number == 10)
    assert ("role-9: Topic9!" in server.requests[-1].results[0]) == bool(number)
    assert number or "researcher: Investigates" in listing(first)
