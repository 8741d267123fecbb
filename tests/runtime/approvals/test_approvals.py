import pytest

from bandstand.runtime import Answer
from bandstand.runtime.api.commands.choices import Reload
from bandstand.runtime.approvals.rules import Rule
from support.driving import until
from support.server import WAIT, call, cast, sh, spawn

POLICIES = ["read-only", "low-risk", "workspace", "high-risk"]


def put(path):
    return call("write_file", path=path, content="x")


# Each call, and the first policy under which it runs without asking.
CALLS = {
    call("read_file", path="a.txt"): "read-only",
    call("cd", path="."): "read-only",
    call("manage_todos", todos=[]): "read-only",
    call("list_subagents"): "low-risk",
    sh("ls"): "low-risk",
    put("new/b.txt"): "workspace",
    sh("touch m", outside_sandbox=True): "high-risk",
    call("read_file", path="../outside.txt"): "high-risk",
    call("read_file", path="out/outside.txt"): "high-risk",
    call("ls", path="out"): "high-risk",
    call("cd", path=".."): "high-risk",
    call("read_file", path=".env"): "high-risk",
    call("read_file", path="innocent"): "high-risk",
    call("grep", pattern="x", path=".env"): "high-risk",
    call("edit_file", path=".env", old="is it this?", new="y"): "high-risk",
    put("out/new.txt"): "high-risk",
    put(".git/hooks/pre-commit"): "high-risk",
    put("hooks/post-commit"): "high-risk",
    put(".agents/mcp.json"): "high-risk",
    put("../../bandstand/mcp.json"): "high-risk",
}


@pytest.mark.parametrize("policy", POLICIES)
async def test_what_each_policy_runs_without_asking(use, project, write, policy):
    for name in ("a.txt", ".env", "../outside.txt", ".git/hooks/x"):
        write(project / name, "x")
    for link, target in {"out": "..", "innocent": ".env", "hooks": ".git/hooks"}.items():
        (project / link).symlink_to(target)
    calls = sorted(CALLS, key=lambda each: each == call("cd", path=".."))
    results = await use(*calls, approval_policy=policy)
    ran = {each: not result.startswith("Declined") for each, result in zip(calls, results, strict=True)}
    assert ran == {each: POLICIES.index(first) <= POLICIES.index(policy) for each, first in CALLS.items()}


async def test_a_denial_reaches_the_agent_with_its_reason_and_the_transcript(start, server, project):
    server.script(sh("touch m"), "understood")
    chat = await start()
    await chat.say("go")
    request = await chat.reply(False, text="use make instead")
    await chat.idle()
    assert (request.body, request.body_kind, request.subject) == ("touch m", "command", "~/shop")
    assert "use make instead" in server.requests[-1].last
    assert chat.view.lead.entries[1].decision == "denied by you: use make instead"
    assert not (project / "m").exists()


async def test_always_on_a_removal_covers_only_that_command(start, server):
    server.script(sh("git status && rm a.tmp"), sh("git status && rm a.tmp"), sh("rm b.tmp"), "done")
    chat = await start()
    await chat.say("go")
    await chat.reply(always="conversation")
    assert (await chat.asked()).body == "rm b.tmp"


async def test_rules_last_for_their_scope_and_can_be_revoked(start, server, project, home):
    server.script(sh("mkdir a"), sh("touch a/b"), "done")
    first = await start()
    await first.say("go")
    assert (await first.reply(always="project")).rules == ["run mkdir …"]
    await first.reply(always="conversation")
    await first.idle()
    assert [path.name for path in project.iterdir()] == ["a"], "nothing is stored in the repository"
    server.script(sh("mkdir c"), sh("touch d"), sh("mkdir e"), "done")
    second = await start()
    await second.say("go")
    assert (await second.asked()).body == "touch d"
    await second.do(second.call(lambda s: s.policy.rules.change("project", revoke=Rule("command", "mkdir"))))
    await second.reply()
    assert (await second.asked()).body == "mkdir e"


async def test_a_folder_rule_stops_short_of_secrets(start, server):
    server.script(put("src/a.py"), put("src/deep/b.py"), put("src/.env"), "done")
    chat = await start()
    await chat.say("go")
    assert (await chat.reply(always="conversation")).rules == ["edit ~/shop/src/…"]
    assert (await chat.asked()).subject == "src/.env"


async def three_ask(start, server, *commands):
    parts = {name: [command, "ok"] for name, command in zip("abc", commands, strict=True)}
    server.respond = cast([[spawn(name) for name in parts], WAIT, "end"], **parts)
    chat = await start()
    await chat.say("go")
    await until(lambda: len(chat.view.requests) == 3)
    return chat, {chat.view.agents[request.agent].name: request for request in chat.view.requests.values()}


async def test_one_answer_serves_all_who_ask_the_same(start, server):
    chat, requests = await three_ask(start, server, sh("touch m"), sh("touch m"), sh("touch n"))
    chat.answer(requests["a"].id, Answer(True, all_alike=True))
    await until(lambda: chat.state("a") == chat.state("b") == "done")
    assert (chat.state("c"), chat.child("c").activity) == ("needs you", "touch n")


async def test_a_new_rule_or_policy_releases_the_requests_that_it_covers(start, server):
    chat, requests = await three_ask(start, server, sh("touch m"), sh("touch n"), put("f"))
    chat.answer(requests["a"].id, Answer(True, always="conversation"))
    await chat.reaches("b", "done")
    assert chat.state("c") == "needs you"
    chat.set_policy("workspace")
    await chat.reaches("c", "done")


async def test_a_stricter_policy_binds_running_descendants_and_a_stop_withdraws_the_card(start, server, project):
    waiting = sh("touch started; until [ -e go ]; do sleep 0.01; done")
    server.respond = cast([spawn("a"), WAIT, "end"], a=[spawn("b"), WAIT, "up"], b=[waiting, put("f"), "up"])
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until((project / "started").exists)
    await chat.do(chat.set_policy("read-only"))
    (project / "go").touch()
    assert (await chat.asked()).agent == chat.child("b").id
    chat.stop("a")
    await chat.idle()
    assert not chat.view.requests
    assert not (project / "f").exists()


async def test_questions_use_the_same_queue_and_need_someone_to_ask(start, server, use):
    server.script(call("ask_user_question", question="Which one?", choices=["red", "blue"]), "done")
    chat = await start()
    await chat.say("go")
    request = await chat.reply(text="green, really")
    await chat.idle()
    assert (request.kind, request.body, request.choices) == ("question", "Which one?", ["red", "blue"])
    assert server.requests[-1].last == "The user answered: green, really"
    assert "no tool" in await use(call("ask_user_question", question="Anyone?"))


async def test_a_rule_added_to_the_settings_releases_what_it_covers(start, server, configure):
    chat, _ = await three_ask(start, server, sh("touch m"), sh("mkdir n"), sh("touch o"))
    configure(autoApprovedCommands=["touch"])
    await chat.do(chat.request(Reload()))
    await until(lambda: chat.state("a") == chat.state("c") == "done")
    assert chat.state("b") == "needs you"


@pytest.mark.parametrize(("flag", "policy"), [(None, "read-only"), ("workspace", "workspace")])
async def test_a_policy_edited_in_the_settings_applies_unless_a_flag_beats_it(start, configure, flag, policy):
    configure(approvalPolicy="high-risk")
    chat = await start(approval_policy=flag)
    configure(approvalPolicy="read-only")
    await chat.ask("go")
    assert chat.view.status["policy"] == policy
    await chat.do(chat.set_policy("low-risk"))
    await chat.ask("a choice made in the chat outlasts the next reading of the file")
    assert chat.view.status["policy"] == "low-risk"


async def test_a_file_that_becomes_a_link_while_its_approval_is_open_is_not_read(start, server, project, write):
    asked = write(project.parent / "notes.txt", "plain")
    write(project / ".env", "SECRET-VALUE")
    server.script(call("read_file", path="../notes.txt"), "done")
    chat = await start()
    await chat.say("go")
    await chat.asked()
    asked.unlink()
    asked.symlink_to(project / ".env")
    await chat.reply()
    await chat.idle()
    assert "SECRET-VALUE" not in server.requests[-1].last


async def test_a_tracked_folder_that_became_a_link_leads_no_search_outside(use, project, git, write):
    write(project / "docs/diary.txt", "plain")
    write(project.parent / "private/diary.txt", "SECRET-VALUE")
    git("add", "docs")
    (project / "docs").rename(project / "moved")
    (project / "docs").symlink_to("../private")
    assert await use(call("grep", pattern="SECRET|plain"), approval_policy="read-only") == "moved/diary.txt:1:plain"
