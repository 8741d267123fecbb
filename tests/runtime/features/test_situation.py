import threading

import pytest

from bandstand.runtime import Options
from bandstand.runtime.api.commands.approvals import SetPolicy
from bandstand.runtime.api.commands.changes import ListTurns, Undo
from bandstand.runtime.api.commands.review import SetCheck
from bandstand.runtime.features.situation import feature, repository
from bandstand.runtime.hooks import ATIFReplay, ATIFTrace
from support.driving import Driven, until
from support.sandboxing import needs_sandbox
from support.server import WAIT, call, cast, sh, spawn

CHANGED = "[Bandstand] These have changed:"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(feature, "SECONDS_FOR_GIT", 60)


@pytest.fixture
def commit(git, project):
    def commit(subject, name="cart.py"):
        (project / name).write_text(f"# {subject}\n")
        git("add", name)
        git("-c", "user.name=Ada", "-c", "user.email=ada@example.com", "commit", "-qm", subject)

    return commit


def changes_in(request):
    texts = [each["content"] for each in request.messages if each["role"] == "user"]
    return [text[text.index(CHANGED) :] for text in texts if CHANGED in text]


async def test_the_prompt_names_the_branch_the_status_the_commits_and_the_policy(start, server, commit, project):
    for number in range(7):
        commit(f"Step {number}")
    (project / "cart.py").write_text("edited\n")
    (project / "naïve notes.txt").write_text("new\n")
    server.script("ok")
    await (await start()).ask("go")
    [request] = server.requests
    for fact in (f"Folder: {project}", "System: ", "Git branch: main", " M cart.py", "naïve notes.txt", "Step 4"):
        assert fact in request.system
    assert "Approvals: low-risk (" in request.system and "Sandbox: none" in request.system
    assert "Step 3" not in request.system and request.last == "go"


async def test_a_virtual_environment_is_named_unless_it_is_active(start, server, project, write, monkeypatch):
    chat = await start()
    await chat.ask("go")
    assert not server.requests[-1].says("Python:")
    write(project / ".venv/pyvenv.cfg", "home = /usr/bin\n")
    write(project / ".venv/bin/python", "")
    (project / ".venv/bin/python").chmod(0o755)
    await chat.ask("go on")
    assert server.requests[-1].says("Python: run .venv/bin/python;")
    monkeypatch.setenv("PATH", str(project / ".venv/bin"), prepend=":")
    await (await start()).ask("go")
    assert not server.requests[-1].says("Python:")


def test_a_plain_folder_a_new_repository_a_detached_head_and_a_long_status(project, tmp_path, git, commit):
    describe = repository.describe_repository
    (tmp_path / "plain").mkdir()
    assert describe(tmp_path / "plain") == {"Git branch": "none; this is not a repository"}
    assert describe(project) == {"Git branch": "main", "Git status": "clean", "Recent commits": "none"}
    commit("A \x1b[31mred\x1b[0m subject " + "word " * 99)
    git("checkout", "-q", "--detach")
    for number in range(40):
        (project / f"{number}.txt").touch()
    found = describe(project)
    assert "detached" in found["Git branch"]
    assert found["Git status"].endswith("… and 30 more")
    assert len(found["Recent commits"]) < 110 and "\x1b" not in found["Recent commits"]


def test_asking_git_runs_nothing_that_the_repository_names(project, git, commit, write, tmp_path):
    commit("First")
    ran = tmp_path / "ran"
    program = write(tmp_path / "program", f"#!/bin/sh\ntouch {ran}\ncat\n")
    program.chmod(0o755)
    (project / ".git/hooks").mkdir(exist_ok=True)
    (project / ".git/hooks/post-index-change").symlink_to(program)
    write(project / ".gitattributes", "* filter=Own diff=own\n")
    for key in ("core.fsmonitor", "core.pager", "filter.Own.clean", "diff.own.textconv", "gpg.program"):
        git("config", key, str(program))
    git("config", "filter.Own.required", "true")
    (project / "cart.py").write_text("# Other\n")  # It keeps its size, so git must read it to compare it.
    index = (project / ".git/index").read_bytes()
    assert " M cart.py" in repository.describe_repository(project)["Git status"]
    assert not ran.exists() and (project / ".git/index").read_bytes() == index
    git("status")
    assert ran.exists()


async def test_a_change_is_told_once_and_again_after_an_undo_has_removed_it(start, server, git, commit):
    commit("First")
    server.respond = lambda request: "ok"
    chat = await start()
    await chat.ask("one")
    git("checkout", "-qb", "refunds")
    await chat.ask("two")
    await chat.ask("three")
    assert changes_in(server.requests[-1]) == [f"{CHANGED}\nGit branch: refunds"]
    await chat.do(chat.request(Undo((await chat.do(chat.request(ListTurns())))[1].id)))
    await chat.ask("four")
    assert server.requests[-1].step == 1
    assert changes_in(server.requests[-1]) == [f"{CHANGED}\nGit branch: refunds"]


async def test_the_agent_hears_of_the_users_edits_and_not_of_its_own(start, server, commit, project):
    commit("First")
    server.script(call("write_file", path="new/a.py", content="a = 1\n"), "done", "ok", "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("one")
    await chat.ask("two")
    assert not changes_in(server.requests[-1])
    (project / "cart.py").write_text("by the user\n")
    await chat.ask("three")
    assert changes_in(server.requests[-1]) == [f"{CHANGED}\nGit status:\n   M cart.py\n  ?? new/"]


@needs_sandbox
async def test_a_new_policy_reaches_an_agent_in_the_middle_of_its_turn(start, server):
    server.script(call("write_file", path="a", content="a"), "done")
    chat = await start()
    await chat.say("go")
    await chat.asked()
    await chat.do(chat.request(SetPolicy("workspace")))
    await chat.idle()
    [told] = changes_in(server.requests[-1])
    assert "Approvals: workspace" in told and "no network" in told


async def test_a_slow_git_does_not_hold_the_turn_and_its_answer_follows(start, server, commit, monkeypatch):
    commit("First")
    may_answer = threading.Event()
    monkeypatch.setattr(feature, "SECONDS_FOR_GIT", 0)
    describe = feature.describe_repository
    monkeypatch.setattr(feature, "describe_repository", lambda root: may_answer.wait(60) and describe(root))
    server.respond = lambda request: (
        "done" if request.says("Git branch: main") else call("ls", path="./" * request.step)
    )
    chat = await start()
    await chat.say("go")
    await until(lambda: server.requests)
    may_answer.set()
    await chat.idle()
    assert "Git branch" not in server.requests[-1].system
    assert "Git branch: main" in changes_in(server.requests[-1])[0]


async def test_a_child_is_told_only_what_its_tools_can_use(start, server, commit):
    commit("First")
    lead = [[spawn("reader", persona="researcher"), spawn("thinker", tools=["manage_todos"])], WAIT, "done"]
    server.respond = cast(lead, others=["ok"])
    await (await start()).ask("go")
    prompts = {request.task: request.system for request in server.requests if request.is_child}
    assert "Git branch: main" in prompts["reader"] and "Sandbox" not in prompts["reader"]
    assert "Date: " in prompts["thinker"] and "Git" not in prompts["thinker"]


async def test_a_resumed_agent_keeps_its_prompt_and_hears_what_happened_meanwhile(server, commit):
    commit("First")
    server.respond = lambda request: "ok"
    async with Driven(id="t") as chat:
        await chat.ask("one")
    commit("Overnight work")
    async with Driven(id="t") as chat:
        await chat.ask("two")
    first, second = server.requests
    assert first.system == second.system and "Overnight work" in changes_in(second)[0]


async def test_the_check_is_told_and_so_is_its_removal(start, server):
    server.respond = lambda request: "ok"
    chat = await start(check="make test")
    await chat.ask("one")
    await chat.do(chat.request(SetCheck("")))
    await chat.ask("two")
    assert "Check: `make test`" in server.requests[-1].system
    assert changes_in(server.requests[-1]) == [f"{CHANGED}\nCheck: none"]


@needs_sandbox
async def test_a_child_in_a_copy_is_told_of_its_sandbox_and_never_of_the_copys_path(
    start, server, commit, project, home
):
    commit("First")
    (project / "AGENTS.md").write_text("Use tabs.")
    commit_there = (
        "echo b > b.py; git add b.py; git -c user.name=B -c user.email=b@example.com commit -qm 'In the copy'"
    )
    server.respond = cast([spawn("worker", isolation="worktree"), WAIT, "done"], worker=[sh(commit_there), "ok"])
    chat = await start()
    await chat.ask("go")
    commit("By the user")
    await chat.say("more", to=chat.child("worker").id)
    await chat.idle()
    first, *_, last = (request for request in server.requests if request.is_child)
    assert f"Folder: {project}\n" in first.system and "sandboxed commands need no approval" in first.system
    assert last.system == first.system and not last.says(str(home.copies))
    [told] = changes_in(last)
    assert "In the copy" in told and "By the user" not in told


async def test_a_child_in_a_copy_is_not_told_that_python_has_changed(start, server, commit, project, write):
    commit("First")
    write(project / ".venv/pyvenv.cfg", "")
    server.respond = cast([spawn("worker", isolation="worktree"), WAIT, "done"], worker=["ok"])
    await (await start()).ask("go")
    (request,) = (request for request in server.requests if request.is_child)
    assert "run .venv/bin/python" in request.system and not changes_in(request)


async def test_children_that_start_together_all_know_the_repository(start, server, commit):
    commit("First")
    many = call("map_subagents", task="{{input}}", inputs=list("abcdefghijkl"))
    server.respond = cast([many, WAIT, "done"], others=["ok"])
    await (await start()).ask("go")
    assert [request.says("Git branch: main") for request in server.requests if request.is_child] == [True] * 12


async def test_a_replay_does_not_diverge_because_the_repository_has_moved_on(start, server, commit, tmp_path):
    commit("First")
    server.respond = cast([call("run_code", code="await invoke(task='Double 1')"), "done"], others=["return 2"])
    trace = tmp_path / "trace.json"
    async with Driven(Options(approval_policy="high-risk"), hooks=[ATIFTrace(trace)]) as chat:
        await chat.ask("go")
    commit("Second")
    chat = await start(attended=False, approval_policy="high-risk", hooks=[ATIFReplay(trace, detect_divergence=True)])
    assert (await chat.ask("go")).ok
    assert [child.state for child in chat.view.subagents()] == ["done"] and len(server.requests) == 3


@pytest.mark.parametrize("format", ["chat", "messages", "responses"])
@pytest.mark.parametrize(("roles", "spare"), [(0, 600), (20, 0), (200, 0)])
async def test_the_first_request_stays_under_14_kb(start, server, speak, commit, project, write, format, roles, spare):
    speak(format)
    write(project / ".venv/pyvenv.cfg", "home = /usr/bin\n")
    for number in range(roles):
        about = "Use this agent when a change touches the payment code, to check its rounding and its currencies"
        write(
            project / f".claude/agents/expert-{number}.md", f"---\nname: expert-{number}\ndescription: {about}\n---\nHi"
        )
    for number in range(5):
        commit(f"Apply the discount before the tax, and round once at the end ({number})")
    for number in range(20):
        (project / f"a_changed_module_{number}.py").touch()
    server.script("ok")
    await (await start(approval_policy="workspace")).ask("hi")
    assert ("expert-0" in str(server.requests[0].body["tools"])) == bool(roles)
    assert int(server.requests[0].header("content-length")) < 14_000 - spare
