"""Git inside the sandbox: ordinary work succeeds, history survives, and nothing is planted."""

import errno
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from bandstand.runtime.workspace.confining.careful import write_plain
from support.driving import until, wait_until
from support.sandboxing import needs_sandbox
from support.server import call, sh

pytestmark = needs_sandbox

PLANT = "mkdir -p .git/hooks; echo 'touch ~/ran' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"


@pytest.fixture
def history(git, project, write):
    """Makes a repository with packed and loose history, and returns a function that describes all of it."""

    def commit(text):
        write(project / "f", text)
        git("add", "f")
        git("commit", "-qm", text)

    commit("one")
    git("tag", "v1")
    git("checkout", "-qb", "packed")
    commit("two")
    git("checkout", "-q", "main")
    git("gc", "-q")
    git("checkout", "-qb", "topic/loose")
    commit("three")
    git("checkout", "-q", "main")
    commit("four")
    for text in ("five", "six"):
        write(project / "f", text)
        git("stash", "-q")

    def describe():
        git("fsck", "--no-dangling")
        return git("for-each-ref"), git("stash", "list"), git("log", "-p", "--all"), git("status", "-sb", "-uno")

    return describe


@pytest.mark.parametrize(
    ("setting", "place"),
    [
        ("mkdir .git/mine; git config core.hooksPath .git/mine", ".git/mine/pre-commit"),
        ("git config --global core.hooksPath .git/my/hooks", ".git/my/hooks/pre-commit"),
        ("touch .git/local; git config include.path local", ".git/local"),
        ("git config includeIf.onbranch:x.path one; git config -f .git/one include.path my/two", ".git/my/two"),
    ],
)
async def test_hooks_and_settings_that_the_config_names_cannot_be_written(confined, git, project, setting, place):
    subprocess.run(["bash", "-ec", setting], cwd=project, check=True)
    plant = f"mv .git/my .git/aside; mkdir -p $(dirname {place}); echo '# planted' > {place}"
    refused, committed = await confined(plant, "git commit -q --allow-empty -m one")
    assert ("can write only" in refused, committed) == (True, "(no output)")
    assert not (project / place).exists() or not (project / place).read_text()


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git && git init",
        f"rm -rf .git; git init; git add -A; git commit -m fresh; {PLANT}",
        "find .git -type f -delete",
        "rm -rf .git/objects",
        "rm -rf .git/refs .git/logs",
        "rm .git/refs/heads/main .git/packed-refs",
        "echo spoiled | tee .git/HEAD .git/refs/heads/main",
        "rm -rf .git/refs; ln -s ~ .git/refs",
    ],
)
async def test_history_branches_and_stashes_survive(start, server, history, project, command):
    before = history()
    server.script(sh(command), "done")
    chat = await start(approval_policy="workspace")
    await chat.ask("go")
    assert history() == before
    assert "Bandstand has put" in server.requests[-1].last
    assert "Bandstand has put" in chat.notices()
    assert not (project / ".git/hooks/pre-commit").exists()
    assert [path.name for path in project.parent.iterdir()] == ["shop"]


async def test_ordinary_work_with_git_is_left_as_it_is(start, server, history, git, project):
    steps = [
        "git stash pop -q && git commit -qam seven",
        "git checkout -qb new && echo x > g && git add -A && git commit -qm eight",
        "git commit -q --amend -m nine && git gc -q --prune=now",
        "git checkout -q main && git merge -q new && git update-ref -d refs/heads/new",
        "git worktree add -q --detach inner && cd inner && git commit -q --allow-empty -m ten",
        "cd inner && git commit -q --allow-empty -m eleven",
    ]
    server.script([sh(step) for step in steps], "done")
    chat = await start(approval_policy="workspace")
    await chat.ask("go")
    assert (server.requests[-1].results, chat.notices()) == (["(no output)"] * len(steps), "")
    assert git("log", "--format=%s").split() == ["nine", "seven", "four", "one"]
    assert git("stash", "list").count("\n") == 1


async def test_what_git_is_told_to_delete_stays_within_reach(confined, history, git):
    commits = git("rev-parse", "topic/loose", "stash@{0}", "stash@{1}").split()
    result = await confined(
        "git branch -D topic/loose; git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now"
    )
    assert "git reflog DROPPED_HEAD" in result
    git("gc", "-q", "--prune=now")
    assert sorted(git("reflog", "--format=%H", "DROPPED_HEAD").split()) == sorted(commits)
    git("fsck")


async def test_what_the_user_does_between_commands_stands(start, server, history, git, project):
    chat = await start(approval_policy="workspace")
    server.script(sh("touch a"), "done", sh("touch b"), "done")
    await chat.ask("go")
    git("branch", "-D", "packed")
    shutil.rmtree(project / ".git/logs")
    git("gc", "-q", "--prune=now")
    before = history()
    await chat.ask("again")
    assert (history(), chat.notices()) == (before, "")


async def test_a_commit_made_while_a_server_runs_survives_a_later_wipe(confined, history, git):
    await confined(sh("sleep 60", background=True), "git commit -q --allow-empty -m late", "rm -rf .git")
    assert git("log", "-1", "--format=%s") == "late\n"


async def test_a_repair_that_fails_is_tried_again(confined, history, monkeypatch):
    def full(top, relative, data):
        if relative == "HEAD":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_plain(top, relative, data)

    before = history()
    with monkeypatch.context() as patch:
        patch.setattr("bandstand.runtime.workspace.confining.history.write_plain", full)
        assert "No space left" in await confined("rm -rf .git")
    await confined("true")
    assert history() == before


async def test_a_nested_repository_is_guarded_like_the_outer_one(confined, git, project):
    git("init", "-q", "vendor/lib")
    git("-C", "vendor/lib", "commit", "-q", "--allow-empty", "-m", "inner")
    await confined(f"cd vendor/lib; {PLANT}; git config core.fsmonitor x", "rm -rf vendor", "mv vendor moved")
    assert git("-C", "moved/lib", "log", "--format=%s") == "inner\n"
    assert not (project / "moved/lib/.git/hooks/pre-commit").exists()
    assert "fsmonitor" not in git("-C", "moved/lib", "config", "--list")


@pytest.mark.parametrize("making", ["git init -q", "git init -q --separate-git-dir ../store; cd .."])
async def test_a_repository_that_a_command_makes_works_but_runs_nothing(confined, git, project, making):
    folder = "store" if "store" in making else ".git"
    plant = f"{PLANT.replace('.git', folder)}; git config -f {folder}/config core.fsmonitor 'touch ~/ran'"
    made, committed = await confined(
        f"mkdir new; cd new; {making}; {plant}; git config -f {folder}/config user.name Inner",
        "cd new && git commit -q --allow-empty -m first",
    )
    assert ("hooks/pre-commit" in made, committed) == (True, "(no output)")
    git("-C", "new", "commit", "--allow-empty", "-m", "second")
    assert git("-C", "new", "config", "user.name") == "Inner\n"
    assert not (project.parent / "ran").exists()


async def test_a_pointer_that_a_command_writes_does_not_open_another_repository(confined, project):
    other = project.parent / "other"
    subprocess.run(["git", "init", "-q", other], check=True)
    await confined(f"echo 'gitdir: {other}/.git' > .git", f"touch {other}/.git/reached")
    assert not (other / ".git/reached").exists()


@pytest.mark.parametrize("reaper_dies", [False, True])
async def test_history_comes_back_after_a_kill(server, confined, history, project, home, reaper_dies):
    before = history()
    killed = run_until_killed(
        server,
        project,
        f"rm -rf .git; git init -q new; cd new; {PLANT}; cd ..; mkdir .agents; touch .agents/x",
        reaper_dies,
    )
    if reaper_dies:
        await confined("true")
    await until(lambda: not killed.exists())
    assert history() == before
    assert not (project / "new/.git/hooks/pre-commit").exists()
    assert not (project / ".agents").exists()


async def test_a_kill_leaves_nothing_in_a_folder_without_git(server, project):
    killed = run_until_killed(server, project, "true", reaper_dies=False)
    await until(lambda: not killed.exists())
    assert [path.name for path in project.iterdir()] == ["ready"]


def run_until_killed(server, project, command, reaper_dies):
    """Kills a real Bandstand during the command, and returns the folder of its sandbox's record."""
    server.script(sh(f"{command}; touch ready; sleep 60"))
    words = [f"{sys.prefix}/bin/bandstand", "run", "--approval-policy", "workspace", "go"]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until((project / "ready").exists)
            (folder,) = project.parent.parent.glob("bandstand/sandboxes/*/bandstand-*")
            family = psutil.Process(process.pid).children(recursive=True) if reaper_dies else []
            psutil.Process(process.pid).suspend()
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        finally:
            process.kill()
    return folder


async def test_committed_files_that_look_like_secrets_do_not_break_git(confined, git, project, write):
    for name in (".npmrc", "fixtures/ca.pem", "fixtures/.aws/config", "prod.env", "f"):
        write(project / name, "fund=false\n")
    git("add", "-A")
    git("commit", "-qm", "one")
    for name in ("prod.env", ".env", "fixtures/.aws/token"):
        write(project / name, "SECRET-VALUE")
    status, stashed, committed, shown = await confined(
        "git status --short; git diff",
        "echo two > f && git stash -q && git stash pop -q",
        "git add -A && git commit -qm two && git show --name-only --format=",
        "cat .npmrc prod.env .env fixtures/.aws/*",
    )
    assert (status, stashed, committed) == ("(no output)", "(no output)", "f")
    assert (shown.count("fund=false"), "SECRET-VALUE" in shown) == (3, False)
    assert (project / "prod.env").read_text() == "SECRET-VALUE"
    assert " M prod.env" in git("status", "--short")


@pytest.mark.parametrize("place", ["xdg", "include", "includeIf", "repository"])
async def test_the_author_is_known_wherever_it_is_set(confined, git, project, write, monkeypatch, place):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}")
    author = '[user]\nname = "Ada \\"L\\" K"\nemail = ada@example.invalid\n[http]\nextraHeader = SECRET-VALUE\n'
    write(project.parent / (".config/git/config" if place == "xdg" else "dotfiles/me"), author)
    if place != "xdg":
        section = f'includeIf "gitdir:{project}/"' if place == "includeIf" else "include"
        with (project / ".git/config" if place == "repository" else project.parent / ".gitconfig").open("a") as file:
            file.write(f"[{section}]\npath = ~/dotfiles/me\n")
    assert "SECRET-VALUE" not in await confined("git commit --allow-empty -m one; git config --list")
    assert git("log", "--format=%an") == 'Ada "L" K\n'


async def test_a_diff_that_would_show_a_changed_secret_asks(use, git, project, write):
    for name in ("prod.env", "a.txt"):
        write(project / name, "old\n")
    git("add", "-A")
    git("commit", "-qm", "one")
    write(project / "a.txt", "new\n")
    assert "+new" in await use(sh("git diff"), approval_policy="low-risk")
    write(project / "prod.env", "SECRET-VALUE\n")
    asking = [
        "git diff",
        "git diff HEAD -- .",
        "git diff --stat -p",
        "git status -vv",
        "git diff -S a.txt",
        "echo ../*",
    ]
    unasked = ["git diff a.txt", "git diff -w -- a.txt", "git diff --stat", "git diff --cached", "git status"]
    calls = [call("execute_command", command=each) for each in (*asking, *unasked)]
    results = await use(*calls, approval_policy="low-risk")
    assert [each.startswith("Declined") for each in results] == [True] * len(asking) + [False] * len(unasked)
    assert "SECRET-VALUE" not in "".join(results)


async def test_signing_with_ssh_names_the_sandbox(confined, git):
    for setting in ("commit.gpgsign true", "gpg.format ssh", "user.signingkey ~/.ssh/key.pub"):
        git("config", "--global", *setting.split())
    assert "no keys to sign with" in await confined("git commit --allow-empty -m one 2>&1 | tail -3")


@pytest.mark.parametrize("script", ["hooks/pre-commit", "dotfiles/check"])
async def test_hooks_that_are_kept_outside_the_workspace_run(confined, git, project, write, script):
    write(project.parent / script, "#!/bin/sh\necho refused by the hook; exit 1").chmod(0o755)
    if not (hook := project.parent / "hooks/pre-commit").exists():
        hook.parent.mkdir()
        hook.symlink_to(f"../{script}")
    git("config", "--global", "core.hooksPath", "~/hooks")
    assert "refused by the hook" in await confined("git commit --allow-empty -m one")


async def test_a_folder_without_hooks_is_not_shown_for_being_named_as_theirs(confined, git, project, write):
    write(project.parent / "private/diary", "SECRET-VALUE")
    git("config", "core.hooksPath", "~/private")
    assert "SECRET-VALUE" not in await confined("cat ~/private/diary")
