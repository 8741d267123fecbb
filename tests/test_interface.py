"""The names that users' scripts, prompts and agent files rely on."""

import re

from bandstand.app.command_list import find_command
from bandstand.runtime.store.listing import latest_in
from support.driving import Driven
from support.server import call

COMMANDS = (
    "help new start resume rename fork undo redo export copy diff login reasoning compact context cost budget model "
    "agent create persona skills mcp approvals board notes theme quit"
)
CHILD = "name, persona, model, tools, resultSchema, maxIterations, maxCostUSD"
# A star marks what is required. A tool may take more: edit_file takes `edits` in place of `old` and `new`.
TOOLS = f"""
read_file(*path, offset, limit) ls(path) find(*pattern, path) grep(*pattern, path) cd(*path)
write_file(*path, *content) edit_file(*path, old, new, replace_all) execute_command(*command, timeout, background)
spawn_subagent(*task, {CHILD}) map_subagents(*task, *inputs, {CHILD}) wait_subagents(agentIds, timeout)
list_subagents() steer_subagent(*agentId, *action, message) post_to_blackboard(*text) read_blackboard(since)
retrieve_tool_result(*id, offset) load_skill(*name, file) web_fetch(*url) web_search(*query)
manage_todos(*todos) ask_user_question(*question)
"""


def test_the_slash_commands():
    assert [name for name in COMMANDS.split() if not find_command(name)] == []


async def test_the_built_in_agents_tools_and_their_arguments(start, server, home, write, monkeypatch):
    write(home.settings / "skills/s/SKILL.md", "---\ndescription: A skill\n---\nBody")
    monkeypatch.setenv("TAVILY_API_KEY", "a-key-for-searching")
    await (await start()).ask("hi")
    offered = {each["function"]["name"]: each["function"]["parameters"] for each in server.requests[0].body["tools"]}
    for name, arguments in re.findall(r"(\w+)\((.*?)\)", TOOLS):
        wanted = re.findall(r"\w+", arguments)
        assert list(offered[name]["properties"])[: len(wanted)] == wanted
        assert offered[name]["required"] == re.findall(r"\*(\w+)", arguments)
    assert offered.keys().isdisjoint({"view_memory", "manage_memory", "read_notes", "write_note", "analyze_media"})


async def test_edit_file_still_needs_both_old_and_new(use, project):
    (project / "f").write_text("a a\n")
    half, _ = await use(
        call("edit_file", path="f", old="a a"), call("edit_file", path="f", old="a", new="b", replace_all=True)
    )
    assert half.startswith("Missing: new") and (project / "f").read_text() == "b b\n"


async def test_a_tool_that_cannot_work_is_not_offered(start, server):
    await (await start(attended=False)).ask("hi")
    assert {"web_search", "load_skill", "ask_user_question"}.isdisjoint(server.requests[0].tools)


async def test_continue_means_the_latest_in_this_folder(server, home, project):
    for name, folder in (("older", project), ("latest", project), ("elsewhere", project.parent)):
        async with Driven(id=name, folder=folder) as chat:
            await chat.ask("hi")
    assert latest_in(home, project) == "latest"
