import re

import pytest

from bandstand.runtime.exceptions import BandstandError
from support.server import WAIT, call, cast


async def test_init_names_the_file_and_the_next_turn_obeys_it(start, server, project):
    server.script(call("write_file", path="AGENTS.md", content="Test with make check.\n"), "Written.", "Updated.")
    (project / "CLAUDE.md").write_text("Use tabs.")
    chat = await start(approval_policy="high-risk")
    await chat.ask("/init keep it short")
    await chat.ask("/init")
    first, _, last = server.requests
    assert first.last.startswith("/init keep it short\n") and f"{project}/AGENTS.md, which does not" in first.last
    assert "no longer read CLAUDE.md" in first.last and "Use tabs." not in last.system
    assert "Edit it in place" in last.last and "Test with make check." in last.system


async def test_a_reviewer_can_read_the_changes_outside_git_and_cannot_edit(start, server):
    def delegate(request):
        result_id = re.search(r'retrieve_tool_result\(id="(\w+)"\)', request.last)[1]
        return call("spawn_subagent", task=f"review\n{result_id}", name="review", persona="reviewer")

    writes = [call("write_file", path="cart.py", content="tax = 2\n"), call("write_file", path=".env", content="A=b\n")]
    read = [lambda request: call("retrieve_tool_result", id=request.task.split()[1]), "Sound."]
    server.respond = cast([writes, "Done.", delegate, WAIT, "No faults."], review=read)
    chat = await start(approval_policy="high-risk")
    await chat.ask("add the tax")
    assert (await chat.ask("/review")).ok
    reviewer = [request for request in server.requests if request.is_child][-1]
    assert "+tax = 2" in reviewer.last and "A=b" not in reviewer.last
    assert "execute_command" in reviewer.tools
    assert not {"write_file", "edit_file", "apply_patch", "spawn_subagent"} & set(reviewer.tools)


@pytest.mark.parametrize(
    ("persona", "text", "problem"),
    [
        ("coder", "/review", "nothing to review"),
        ("researcher", "/init", "write files"),
        ("reviewer", "/review a", "start"),
    ],
)
async def test_a_command_that_cannot_work_says_why_and_costs_nothing(start, server, persona, text, problem):
    chat = await start(persona=persona)
    with pytest.raises(BandstandError, match=problem):
        await chat.say(text)
    assert not server.requests


async def test_a_users_own_skill_of_the_same_name_wins(start, server, project, write):
    write(project / ".agents/skills/review/SKILL.md", "---\nname: review\ndescription: Ours\n---\nOur own way.")
    server.script("ok")
    await (await start()).ask("/review")
    assert "Our own way." in server.requests[0].last and "spawn_subagent" not in server.requests[0].last
