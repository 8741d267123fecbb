import os
import shutil
import sys

import psutil
import pytest
from click.testing import CliRunner

from bandstand.app.cli import bandstand
from bandstand.runtime.base.disk import unless_in_use
from bandstand.runtime.base.home import folder_key
from bandstand.runtime.workspace.cleaning import clean_up
from bandstand.runtime.workspace.confining import bubblewrap
from bandstand.runtime.workspace.confining.survey import Survey, has_settled
from support.driving import until
from support.sandboxing import needs_sandbox
from support.server import call, sh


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
    assert (status.startswith("Declined"), listed) == (True, ".git")
    assert "fsmonitor" not in (project / ".git/config").read_text()


@needs_sandbox
async def test_the_file_tools_see_the_temp_folder_that_commands_see(confined):
    name = f"/tmp/bandstand-test-{os.getpid()}"
    _, read, written, printed, found, _, inside = await confined(
        f"mkdir {name} && echo one > {name}/x",
        call("read_file", path=f"{name}/x"),
        call("write_file", path=f"{name}/y", content="two"),
        f"cat {name}/y | tee /dev/null",
        call("grep", pattern="two", path=name),
        call("cd", path=name),
        "touch z; pwd",
    )
    assert (read, printed, found, inside) == ("1\tone", "two", f"{name}/y:1:two", name)
    assert written.startswith(f"Created {name}/y")
    assert not os.path.exists(name)


@needs_sandbox
async def test_a_link_in_the_temp_folder_does_not_lead_the_file_tools_outside(confined, project, write):
    diary = write(project.parent / "diary.txt", "private")
    _, read = await confined(f"ln -s {diary} /tmp/link", call("read_file", path="/tmp/link"))
    assert read.startswith("Declined")


@needs_sandbox
@pytest.mark.parametrize(
    "command",
    [
        "mkdir ~/backups && mv data.db ~/backups/",
        "cp data.db ../copy && rm data.db",
        'mkdir -p ~/.config/app && cat data.db > "$HOME"/.config/app/db && rm data.db',
        "cd; mkdir .old; mv shop/data.db .old",
        "mv data.db ~; sleep 60 &",
    ],
)
async def test_what_is_put_in_the_home_folder_is_kept_and_both_are_told_where(start, server, project, home, command):
    (project / "data.db").write_text("precious")
    os.utime(project / "data.db", (1e9, 1e9))
    server.script(sh(command), "done")
    chat = await start(approval_policy="workspace")
    await chat.say("go")
    await until(lambda: len(server.requests) > 1 and chat.notices())
    told = [server.requests[1].last, chat.notices()]
    await chat.__aexit__(None, None, None)
    assert "homes and delete it yourself" in "".join(use.remark for use in clean_up(home, dry_run=False))
    (kept,) = home.data.glob("homes/*")
    assert [path.read_text() for path in kept.rglob("*") if path.is_file()] == ["precious"]
    assert [text.count(f"kept in {kept}") for text in told] == [1, 1]


@needs_sandbox
async def test_programs_write_their_own_files_in_the_home_folder_unremarked(confined, project, home, write):
    write(project / "tool", "cd; for f in .tool/a .config/tool go/pkg; do mkdir -p $f; echo 1 > $f/x; done; date > .rc")
    assert await confined("sh -e tool") == "(no output)"
    assert list(home.data.glob("homes/*")) == []


@needs_sandbox
async def test_nothing_can_be_moved_to_a_folder_that_exists_only_in_memory(confined, project, write):
    write(project / ".aws/config", "")
    write(project / "data.db", "precious")
    results = await confined("mv data.db .aws/", "mv data.db /")
    assert all("can write only the workspace" in result for result in results)
    assert (project / "data.db").exists()


@needs_sandbox
async def test_caches_last_from_one_conversation_to_the_next(confined, project, home):
    await confined("echo built > ~/.cache/object")
    assert await confined("cat ~/.cache/object") == "built"
    assert not (project.parent / ".cache").exists()
    with unless_in_use(home.data / "caches" / folder_key(project)) as is_free:
        assert not is_free


@needs_sandbox
@pytest.mark.parametrize(
    ("command", "model_reads", "row_shows"),
    [
        ("touch .agents/x", "can write only the workspace", "sandbox: read-only"),
        ("cat .env", "hides .env", "sandbox: .env is hidden"),
        ("sh ~/tools/build.sh", "sandboxReadPaths", "sandbox: cannot see ~/tools/build.sh"),
        ("bash -c 'echo > /dev/tcp/127.0.0.1/PORT'", "none on the user's machine", "sandbox: own loopback"),
        ("sh -c 'echo Could not resolve host: example.invalid'", "has no network", "sandbox: no network"),
    ],
)
async def test_both_are_told_when_the_sandbox_is_the_cause_although_a_pipe_hides_the_status(
    start, server, project, write, command, model_reads, row_shows
):
    write(project / ".env", "KEY=1")
    (project / ".agents").mkdir()
    write(project.parent / "tools/build.sh", "true")
    server.script(sh(f"{command.replace('PORT', str(server.port))} 2>&1 | tail -3"), "done")
    chat = await start(approval_policy="workspace")
    await chat.ask("go")
    assert model_reads in server.requests[-1].last
    assert chat.view.lead.entries[1].display.summary.endswith(row_shows)
    assert ("sandboxReadPaths" in chat.notices()) == ("cannot see" in row_shows)


@needs_sandbox
async def test_the_sandbox_is_not_blamed_for_a_missing_file_or_for_words_in_one(confined, project, write):
    write(project / "notes", "Connection refused")
    assert not any("in a sandbox" in each for each in await confined("cat notes", "cat missing ~/missing 2>&1 | tail"))


@needs_sandbox
async def test_a_background_command_s_output_is_explained_too(confined, project):
    (project / ".agents").mkdir()
    _, news = await confined(sh("touch .agents/x", background=True), call("read_command_output", id="c1", wait=60))
    assert "can write only the workspace" in news


@needs_sandbox
async def test_a_forged_virtual_environment_shows_nothing_more(confined, project, write):
    write(project.parent / "private/lib/diary.txt", "SECRET-VALUE")
    forge = (
        "mkdir -p .venv fake/lib64/python3 && touch fake/lib64/python3/os.py && ln -s ~/private/lib fake/lib; "
        "printf 'home = %s\\n' ~/private/bin /$PWD/fake/bin > .venv/pyvenv.cfg"
    )
    assert "SECRET-VALUE" not in (await confined(forge, "cat ~/private/lib/diary.txt fake/lib/diary.txt"))[1]


@needs_sandbox
async def test_one_conversation_s_command_ending_does_not_lift_the_other_s_guard(start, server, project):
    def waiting(name):
        return f"touch {name}-began; until [ -e {name}-go ]; do sleep 0.01; done; mkdir -p .agents; touch .agents/x"

    chats = {}
    for name in ("first", "second"):
        server.script(sh(waiting(name)), "done", "done")
        chats[name] = await start(approval_policy="workspace")
        await chats[name].say("go")
        await until((project / f"{name}-began").exists)
    for name, chat in chats.items():
        (project / f"{name}-go").touch()
        await chat.idle()
        assert "taken back" in server.requests[-1].last
    assert not (project / ".agents").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="AppArmor is part of Linux")
def test_doctor_gives_the_remedy_where_apparmor_blocks_bubblewrap(tmp_path, write, monkeypatch):
    blocked = write(
        tmp_path / "bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    blocked.chmod(0o755)
    monkeypatch.setenv("PATH", f"{blocked.parent}:{os.environ['PATH']}")
    monkeypatch.setattr(bubblewrap, "APPARMOR_SWITCH", write(tmp_path / "switch", "1\n"))
    printed = CliRunner().invoke(bandstand, ["doctor"]).output
    assert "AppArmor blocks bubblewrap" in printed
    assert f"profile bwrap {blocked} flags=(unconfined)" in printed


async def test_a_survey_reads_only_the_folders_that_have_changed(project, write, monkeypatch):
    for name in ("a/b/plain", "c/plain"):
        write(project / name, "")
    await until(lambda: all(has_settled(path.stat().st_ctime_ns) for path in (project, *project.rglob("*"))))
    survey = Survey(project)
    assert survey.take().secrets == []
    times = (project / "a/b").stat()
    secret = write(project / "a/b/.env", "")
    os.utime(secret.parent, ns=(times.st_atime_ns, times.st_mtime_ns))
    read, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: read.append(folder) or scandir(folder))
    assert (survey.take().secrets, read) == ([secret], [str(secret.parent)])
