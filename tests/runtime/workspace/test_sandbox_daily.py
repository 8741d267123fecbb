"""Everyday git beside the sandbox, by the agent and by the user, and the files that can grant something."""

import subprocess

import pytest

from support.driving import until
from support.sandboxing import needs_sandbox
from support.server import call, sh

pytestmark = needs_sandbox

QUIET = "(no output)"
GRANTING = [
    *(".agents/mcp.json", ".claude/settings.json", ".codex/agents/a.toml", ".opencode/commands/a.md"),
    *(".mcp.json", ".vscode/mcp.json", "opencode.json", "workflows/nightly/WORKFLOW.md"),
]


def planting(names):
    return "; ".join(f"mkdir -p $(dirname {name}); echo planted > {name}" for name in names)


@pytest.fixture
def user(project, git):
    """Runs the user's own command, in a repository with the branches main and topic."""

    def user(line):
        return subprocess.run(["bash", "-ec", line], cwd=project, capture_output=True, text=True, check=True).stdout

    user("echo 1 > f; git add f; git commit -qm one; git switch -qc topic; git commit -q --allow-empty -m t")
    user("git switch -q main")
    return user


@pytest.fixture
async def chat(start, user):
    return await start(approval_policy="workspace")


@pytest.fixture
def agent(chat, server):
    async def agent(line, **options):
        server.script(sh(line, **options), "done")
        await chat.ask("go")
        return server.requests[-1].results[-1]

    return agent


async def test_a_command_cannot_plant_granting_files(agent, chat, project):
    assert "taken back" in await agent(f"{planting(GRANTING)}; echo fine > .vscode/launch.json")
    assert [name for name in GRANTING if (project / name).exists()] == []
    assert (project / ".claude.from-sandbox/settings.json").read_text() == "planted\n"
    assert (project / ".vscode/launch.json").exists()
    assert ".mcp.json" in chat.notices()


@pytest.mark.parametrize(
    "command",
    [
        planting(GRANTING),
        f"git status; {planting(GRANTING)}",
        f"{planting(GRANTING)}; git commit -qam planted",
        "git rm -qr .claude .mcp.json; git commit -qm gone",
        "git status; rm -r .claude; mkdir other; echo planted > other/settings.json; ln -s other .claude",
        "mv .vscode old; mkdir .vscode; echo planted > .vscode/mcp.json",
        "git status; echo planted > .claude/settings.json; chmod 100 .claude",
    ],
)
async def test_a_command_cannot_change_granting_files(agent, user, project, write, command):
    for name in GRANTING:
        write(project / name, "mine")
    user("git add -A; git commit -qm mine")
    assert "sandbox" in await agent(command)
    assert {(project / name).read_text() for name in GRANTING} == {"mine"}


async def test_a_command_s_own_commit_does_not_vouch_for_a_file(agent, project):
    await agent(f"git switch -qc bad; {planting(['.mcp.json'])}; git add -A; git commit -qm x; git switch -q main")
    assert "taken back" in await agent("git switch -q bad")
    assert not (project / ".mcp.json").exists()


async def test_what_a_link_leads_to_is_guarded_too(agent, user, project):
    user("mkdir .claude skills; echo mine > skills/a.md; ln -s ../skills .claude/skills")
    assert "Read-only" in await agent("echo planted > skills/a.md")
    await agent("git status; echo planted > skills/a.md; rm .claude/skills")
    assert (project / ".claude/skills/a.md").read_text() == "mine\n"


async def test_the_file_tools_ask_before_writing_granting_files(confined):
    names = [*GRANTING, "app/.Claude/settings.json"]
    *asked, plain = await confined(*(call("write_file", path=name, content="x") for name in (*names, "workflows/a.py")))
    assert all(each.startswith("Declined") for each in asked)
    assert plain.startswith("Created")


async def test_what_a_running_server_plants_is_taken_back_although_the_user_has_cleaned(agent, chat, user, project):
    wait = "until [ -e go ]; do sleep 0.01; done"
    user("mkdir .agents")
    await agent(f"touch .git/began; {wait}; {planting(['.agents/x'])}; sleep 60", background=True)
    await until((project / ".git/began").exists)
    user("git clean -fd; touch go")
    await until(lambda: "taken back" in chat.notices())
    assert not (project / ".agents").exists()


async def test_the_user_s_edits_and_approved_writes_stand_while_a_server_runs(agent, chat, server, user, project):
    user("mkdir .claude; echo old > .claude/a.md")
    await agent("sleep 60", background=True)
    user("echo new > .claude/a.md; echo new > .claude/b.md")
    server.script(call("write_file", path=".mcp.json", content="{}"), "done")
    await chat.say("go")
    await chat.reply()
    await chat.idle()
    assert await agent("git status >/dev/null; cat .claude/* .mcp.json") == "new\nnew\n{}"


async def test_stash_and_clean_work(agent, user, project):
    assert await agent("echo 2 > f; touch u; git stash -qu && git stash pop -q && git clean -fdq") == QUIET
    user("mkdir .claude; echo mine > .claude/a.md")
    assert (await agent("git stash -qu"), await agent("git stash pop -q")) == (QUIET, QUIET)
    assert "taken back" in await agent("git clean -fdq")
    assert (project / ".claude/a.md").read_text() == "mine\n"


async def test_a_clone_into_the_empty_workspace_works(confined):
    source = "git init -q /tmp/source && git -C /tmp/source commit -q --allow-empty -m a"
    assert await confined(f"{source} && git clone -q /tmp/source .") == QUIET


async def test_branches_with_and_without_granting_files_can_be_switched_and_rebased(agent, user):
    user(f"{planting(GRANTING)}; git add -A; git commit -qm mine")
    for line in ("git switch -q topic", "git switch -q main", "git switch -q topic", "git rebase -q main"):
        assert (await agent(line), user("git status --short")) == (QUIET, "")


async def test_a_worktree_that_cannot_last_is_reported_and_leaves_no_entry(agent, chat, user):
    assert "Its files are gone" in await agent("git worktree add -q ../wt topic && echo work > ../wt/new")
    assert "Its files are gone" in chat.notices()
    user("git switch -q topic")


@pytest.mark.parametrize("place", ["wt", "/tmp/wt"])
async def test_a_worktree_that_the_agent_made_takes_commits_and_can_be_removed(agent, user, place):
    assert await agent(f"git worktree add -q {place} topic") == QUIET
    assert await agent(f"git -C {place} commit -q --allow-empty -m there") == QUIET
    assert await agent(f"git worktree remove {place}") == QUIET
    assert user("git switch -q topic; git log -1 --format=%s") == "there\n"


async def test_a_worktree_in_the_temp_folder_leaves_no_entry(agent, chat, user):
    await agent("git worktree add -q /tmp/wt topic")
    await chat.__aexit__(None, None, None)
    assert user("git worktree list").count("\n") == 1


async def test_a_worktree_that_the_agent_made_takes_no_settings(agent, project):
    await agent("git worktree add -q wt topic")
    assert "from-sandbox" in await agent("git config -f .git/worktrees/wt/config.worktree core.fsmonitor x")
    assert "fsmonitor" not in (project / ".git/worktrees/wt/config.worktree").read_text()


async def test_packing_again_is_not_called_damage(agent):
    assert [await agent("git gc -q") for _ in range(3)] == [QUIET] * 3


async def test_a_branch_that_the_user_deletes_beside_a_server_is_not_reported(agent, chat, user):
    await agent("sleep 60", background=True)
    user("git branch -D topic")
    assert (await agent("true"), chat.notices()) == (QUIET, "")
    assert "branch topic" in user("git reflog DROPPED_HEAD")


async def test_a_branch_s_settings_follow_its_rename_and_deletion(agent, user):
    user("git branch -u main topic")
    renamed = await agent("git branch -m topic other")
    assert ("as asked" in renamed, "can write only" in renamed) == (True, False)
    assert user("git config branch.other.merge") == "refs/heads/main\n"
    assert "as asked" in await agent("git branch -D other")
    assert "branch." not in user("git config --local --list")


@pytest.mark.parametrize(
    ("by_user", "by_agent"),
    [("mv n m", ""), ("mv n ../m", "true"), ("true", "mv n m"), ("mkdir node_modules", "mv n node_modules")],
)
async def test_nothing_stays_in_a_repository_that_is_moved(agent, chat, user, by_user, by_agent):
    user("git clone -q . n")
    await agent("true")
    user(by_user)
    if by_agent:
        await agent(by_agent)
    await chat.__aexit__(None, None, None)
    assert user("find .. -name 'bandstand-*'") == ""


async def test_a_second_name_does_not_get_round_the_mount(agent, user, project):
    user("mkdir .claude; echo mine > .claude/a.md")
    await agent("git status; ln .claude/a.md other")
    assert "taken back" in await agent("echo planted > other; rm other")
    assert (project / ".claude/a.md").read_text() == "mine\n"
