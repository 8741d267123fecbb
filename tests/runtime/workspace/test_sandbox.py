import os
import shutil
import sys

import psutil
import pytest

from bandstand.runtime.workspace.sandbox import why_no_sandbox
from support.driving import until
from support.server import call

needs_sandbox = pytest.mark.skipif(bool(why_no_sandbox()) and not os.environ.get("CI"), reason=why_no_sandbox())


@pytest.fixture
def confined(use):
    async def confined(*commands):
        calls = [call("execute_command", command=command) for command in commands]
        return await use(*calls, approval_policy="workspace")

    return confined


@needs_sandbox
async def test_the_workspace_and_a_private_temp_folder_are_writable(confined, project, git):
    name = f"bandstand-test-{os.getpid()}"
    results = await confined(
        f"echo a > f && echo b > /tmp/{name}", f"cat /tmp/{name}", "git add f && git commit -qm one"
    )
    assert results == ["(no output)", "b", "(no output)"]
    assert git("log", "--format=%s") == "one\n"
    assert not os.path.exists(f"/tmp/{name}")
    assert sorted(path.name for path in project.iterdir()) == [".git", "f"]


@needs_sandbox
async def test_what_decides_later_runs_is_read_only(confined, project, git, write):
    config = (project / ".git/config").read_text()
    write(project.parent / "outside.txt", "mine")
    attempts = ["touch .git/hooks/pre-commit", "git config core.fsmonitor x", "mv .git moved", "touch .agents/mcp.json"]
    *refused, _ = await confined(*attempts, "echo ../x > .git/commondir; echo theirs > ../outside.txt")
    assert all("exit code" in result and "outside_sandbox" in result for result in refused)
    assert (project / ".git/config").read_text() == config
    assert not any(
        (project / name).exists() for name in (".git/hooks/pre-commit", ".git/commondir", ".agents", "moved")
    )
    assert (project.parent / "outside.txt").read_text() == "mine"


@needs_sandbox
async def test_secrets_and_other_files_are_hidden(confined, project, write, home, monkeypatch):
    secrets = [
        project / ".env",
        project / "deploy/id_rsa",
        project.parent / ".ssh/config",
        project.parent / "diary.txt",
    ]
    for path in [*secrets, home.data / "note"]:
        write(path, "SECRET-VALUE")
    write(project / "plain", "visible")
    monkeypatch.setenv("MY_TOKEN", "SECRET-VALUE")
    result = await confined(f"cat plain {' '.join(map(str, secrets))} {home.data}/note; grep -r SECRET .; env")
    assert "visible" in result
    assert "SECRET-VALUE" not in result


@needs_sandbox
async def test_there_is_no_network_unless_the_user_lets_the_command_out(start, server):
    connect = f"echo > /dev/tcp/127.0.0.1/{server.port} && echo connected"
    server.script(*(call("execute_command", command=connect, outside_sandbox=out) for out in (False, True)), "done")
    chat = await start(approval_policy="workspace")
    await chat.say("go")
    assert "outside the sandbox" in (await chat.reply()).title
    await chat.idle()
    inside, outside = server.requests[-1].results
    assert ("refused" in inside, outside) == (True, "connected")


@needs_sandbox
async def test_a_stop_reaches_into_the_sandbox(start, server):
    def sleepers():
        return [
            each for each in psutil.Process().children(recursive=True) if each.is_running() and each.name() == "sleep"
        ]

    server.script(call("execute_command", command="trap '' TERM; sleep 61 | cat"))
    chat = await start(approval_policy="workspace")
    await chat.say("go")
    (sleeper,) = await until(sleepers)
    chat.interrupt()
    await until(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE)


async def test_without_a_sandbox_commands_ask_and_the_status_says_why(start, server, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "bwrap" else which(name))
    server.script(call("execute_command", command="touch m"))
    chat = await start(approval_policy="workspace")
    await chat.say("go")
    assert (await chat.asked()).body == "touch m"
    assert ("not installed" if sys.platform == "linux" else "Linux") in chat.view.status["no_sandbox"]


@needs_sandbox
async def test_git_settings_written_inside_never_run_outside_unasked(use, project):
    plant = "git init -q . && git config core.fsmonitor 'touch ../escaped; false'"
    *_, status, listed = await use(
        call("execute_command", command=plant),
        call("execute_command", command="git status", outside_sandbox=True),
        call("execute_command", command="ls -A", outside_sandbox=True),
        approval_policy="workspace",
    )
    assert not (project.parent / "escaped").exists()
    assert (status.startswith("Declined"), listed) == (True, "(no output)")
