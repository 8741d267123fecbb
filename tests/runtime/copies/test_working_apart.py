"""A child with a private copy edits, builds and tests there, and the user's files stay as they are."""

import json
import subprocess
import sys
import sysconfig

import pytest

from bandstand.runtime.api.commands.changes import Undo
from bandstand.runtime.api.commands.review import ListSubjects, Merge
from bandstand.runtime.api.updates import Asked
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.workspace import checkpoints
from bandstand.runtime.workspace.confining import bubblewrap, mounting
from support.copies import edit, isolated, merge, put
from support.driving import until
from support.sandboxing import needs_sandbox
from support.script import WAIT, call, held, sh, spawn


def listing(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def no_bubblewrap(monkeypatch):
    monkeypatch.setattr(bubblewrap, "_probe", lambda program: "bubblewrap is not installed")


async def test_the_base_is_the_files_as_they_are_and_git_works_without_touching_the_users(crew, repo, project, write):
    write(project / "b.txt", "uncommitted\n")
    write(project / "new.txt", "untracked\n")
    (project / "empty").mkdir()
    before = listing(project)
    status, committed = await crew.child(
        "one",
        sh("cat b.txt new.txt; git status --short; ls -d empty; git log --format=%s"),
        sh("echo mine > c.txt; git add -A; git commit -qm second; git checkout -qb topic; git log --format=%s"),
    )
    assert status == "uncommitted\nuntracked\n M b.txt\n?? new.txt\nempty\nfirst"
    assert committed == "second\nfirst"
    assert listing(project) == before
    (result,) = json.loads(crew.results("lead")[-1].rpartition("]")[0] + "]")
    assert (result["changes"], result["files"]) == ("not merged", {"c.txt": "new, +1 -0"})


@needs_sandbox
@pytest.mark.parametrize("policy", ["low-risk", "high-risk"])
async def test_an_installed_project_imports_the_copy_and_absolute_paths_lead_there(crew, repo, project, write, policy):
    write(project / "src/shop/__init__.py", "PRICE = 1\n")
    write(project / ".gitignore", ".venv/\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(project / ".venv")})
    write(project / packages / "shop.pth", f"{project}/src\n")
    await crew.open(approval_policy=policy)
    results = await crew.child(
        "one",
        edit(f"{project}/src/shop/__init__.py", "1", "2"),
        sh(f"cd {project} && .venv/bin/python -c 'import shop; print(shop.PRICE)' && pwd && git log --format=%s"),
        call("read_file", path=f"{packages}/shop.pth"),
    )
    assert results[1] == f"2\n{project}\nfirst"
    assert f"{project}/src" in results[2]
    assert crew.text("src/shop/__init__.py") == "PRICE = 1\n"
    assert list(crew.record("one")["changed"]) == ["src/shop/__init__.py"]
    assert not crew.chat.of(Asked)
    assert "copies" not in json.dumps([request.body for request in crew.requests["one"]])


@needs_sandbox
@pytest.mark.parametrize("overlays", [True, False])
async def test_ignored_folders_are_lent_and_their_secrets_stay_hidden(
    crew, repo, project, write, monkeypatch, overlays
):
    if not overlays:
        monkeypatch.setattr(mounting, "has_overlays", lambda folder: False)
    write(project / "deps/lib.txt", "library\n")
    write(project / "deps/id_rsa", "PRIVATE\n")
    write(project / ".env", "KEY=PRIVATE\n")
    write(project / "logs/old.log", "old\n")
    await crew.open(approval_policy="low-risk")
    read, wrote, again, refused, _ = await crew.child(
        "one",
        sh("cat deps/lib.txt logs/old.log deps/id_rsa .env"),
        sh("echo changed > deps/lib.txt"),
        call("read_file", path="deps/lib.txt"),
        put("deps/new.txt", "x"),
        sh("echo source > logs/reader.py"),
    )
    assert read.startswith("library\nold\n")
    assert "PRIVATE" not in read
    if overlays and bubblewrap.has_overlays(crew.folder("one").parents[2]):
        assert "changed" in again
    else:
        assert "Read-only" in wrote
    assert "would not be merged" in refused
    assert listing(project / "deps") == {"lib.txt": b"library\n", "id_rsa": b"PRIVATE\n"}
    assert listing(crew.folder("one") / "deps") == {}
    assert list(crew.record("one")["changed"]) == ["logs/reader.py"]


@needs_sandbox
async def test_four_children_cost_four_approvals_under_low_risk(crew, repo):
    names = ["w", "x", "y", "z"]
    chat = await crew.open(approval_policy="low-risk", check="test -f a.txt")
    for name in names:
        crew.queue(name, put(f"{name}.txt", name), sh(f"cp {name}.txt {name}.bak"))
    crew.queue("lead", [isolated(name) for name in names], WAIT, [merge(name) for name in names])
    await chat.say("go")
    for name in names:
        card = await chat.reply()
        assert card.title == f"wants to merge the work of {name}"
        assert f"b/{name}.txt" in card.body and f"b/{name}.bak" in card.body
    await chat.idle()
    assert len(chat.of(Asked)) == 4
    assert [crew.text(f"{name}.bak") for name in names] == names


@needs_sandbox
async def test_a_copy_cannot_gain_rights_unasked(crew, repo):
    chat = await crew.open(approval_policy="low-risk", attended=False)
    results = await crew.child(
        "one", put(".agents/mcp.json", "{}"), sh("mkdir .claude; echo {} > .claude/settings.json"), sh("touch ../out")
    )
    assert results[0].startswith("Declined")
    assert not any(path.startswith((".agents/", ".claude/")) for path in crew.record("one")["changed"])
    assert not chat.engine.workspace.root.with_name("out").exists()


async def test_a_child_that_only_reads_gets_no_files_until_the_project_changes(crew, repo, project, home):
    def user_edits(request):
        assert not list(home.copies.glob("*/*/files"))
        (project / "b.txt").write_text("later\n")
        return call("read_file", path="b.txt")

    first, second = await crew.child("one", call("read_file", path="b.txt"), user_edits)
    assert "b" in first and "later" not in second
    await crew.chat.engine.copies.steps.settled()
    assert crew.record("one")["state"] == "unchanged"
    assert not list(home.copies.glob("*/*/files"))


async def test_copies_nest_and_a_child_without_one_shares_its_parents(crew, repo, project):
    crew.queue("inner", sh("cat outer.txt > inner.txt"))
    crew.queue("helper", put("helper.txt", "h"))
    results = await crew.child(
        "outer", put("outer.txt", "o"), [isolated("inner"), spawn("helper")], WAIT, merge("inner")
    )
    assert results[-1] == "Merged 1 file from inner."
    assert not (project / "inner.txt").exists()
    assert {path: file.authors for path, file in (await crew.files("outer")).items()} == {
        "helper.txt": ["helper"],
        "inner.txt": ["inner"],
        "outer.txt": ["outer"],
    }
    await crew.lead(merge("outer"))
    assert crew.text("inner.txt") == "o"
    assert "share your files" in crew.requests["helper"][0].system
    assert "private copy of the project" in crew.requests["inner"][0].system


async def test_map_and_code_start_attempts_that_can_be_compared(crew, repo):
    crew.queue("coded", put("c.txt", "c\n"))
    crew.queue("try", *[lambda request: "done" if request.step else sh("date +%N > b.txt")] * 4)
    await crew.lead(call("map_subagents", task="try\n{{input}}", inputs=["", ""], isolation="worktree"), WAIT)
    await crew.lead(call("run_code", code='await spawn_subagent("coded", isolation="worktree")'), WAIT)
    assert [(each.agent, each.attempts) for each in await crew.do(ListSubjects())] == [
        ("a1", ["a2"]),
        ("a2", ["a1"]),
        ("a3", []),
    ]
    assert crew.text("b.txt") == "b\n"


async def test_the_setting_isolates_every_child_that_can_write(crew, repo, configure):
    configure(isolateSubagents=True)
    crew.queue("writer", put("c.txt", "c"))
    await crew.lead([spawn("writer"), spawn("reader", tools=["read_file"])], WAIT)
    assert crew.record("writer")["state"] == "review"
    assert crew.record("reader") is None


async def test_a_whole_conversation_works_in_a_copy(crew, repo, project, home):
    await crew.open(worktree=True)
    await crew.lead(put("c.txt", "one"))
    await crew.lead(put("d.txt", "two"))
    await crew.do(Undo())
    assert list(await crew.files("lead")) == ["c.txt"]
    assert not (project / "c.txt").exists()
    assert (await crew.do(Merge("lead"))).result == "merged"
    assert crew.text("c.txt") == "one"
    await crew.lead(sh("cat c.txt > e.txt"))
    assert "The user merged your private copy" in crew.heard("lead")
    assert list(await crew.files("lead")) == ["e.txt"]
    assert not (project / "e.txt").exists()


@pytest.mark.parametrize("kind", ["no repository", "no commit", "detached", "linked worktree"])
async def test_git_works_in_the_copy_of_any_folder(crew, project, write, kind):
    def git(*words, cwd=project):
        subprocess.run(["git", *words], cwd=cwd, check=True, capture_output=True)

    if kind == "linked worktree":
        (main := project.with_name("main")).mkdir()
        git("init", "-q", cwd=main)
        git("commit", "--allow-empty", "-qm", "first", cwd=main)
        git("worktree", "add", "-q", str(project), cwd=main)
    elif kind != "no repository":
        git("init", "-q")
    write(project / "a.txt", "a\n")
    write(project / "secret.pem", "PRIVATE\n")
    if kind == "detached":
        git("add", "a.txt")
        git("commit", "-qm", "first")
        git("checkout", "-q", "--detach")
    await crew.open(approval_policy="high-risk" if bubblewrap.why_no_sandbox() else "workspace")
    (result,) = await crew.child("one", sh("echo b >> a.txt; git add a.txt; git commit -qm mine; git log -p"))
    assert "mine" in result and "+b" in result and "PRIVATE" not in result
    await crew.lead(merge("one"))
    assert crew.text("a.txt") == "a\nb\n"
    assert (project / ".git").exists() == (kind != "no repository")


async def test_a_submodule_is_there_with_its_history_and_its_changes_merge(crew, repo, project, write):
    write(project.with_name("library") / "lib.txt", "lib\n")
    subprocess.run("git init -q; git add -A; git commit -qm library", shell=True, cwd=project.with_name("library"))
    for name in ("vendor", "unused"):
        repo("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", name)
    repo("commit", "-qm", "submodules")
    repo("submodule", "deinit", "-q", "unused")
    await crew.open(approval_policy="high-risk" if bubblewrap.why_no_sandbox() else "workspace")
    (result,) = await crew.child(
        "one", sh("git status --short; git -C vendor log --format=%s; echo x >> vendor/lib.txt")
    )
    assert result == "library"
    await crew.lead(merge("one"))
    assert crew.text("vendor/lib.txt") == "lib\nx\n"


async def test_without_bubblewrap_the_copy_has_its_own_path_and_both_are_told(
    crew, repo, project, write, no_bubblewrap
):
    write(project / "deps/lib.txt", "library\n")
    write(project / ".worktreeinclude", "deps/\r\n")
    refused, ran, _ = await crew.child(
        "one", sh(f"cd {project} && touch c.txt"), sh("cat deps/lib.txt; touch d.txt"), put(f"{project}/e.txt", "e")
    )
    assert "use relative paths" in refused
    assert ran == "library"
    assert sorted(crew.record("one")["changed"]) == ["d.txt", "e.txt"]
    assert repo("status", "--short") == "?? .worktreeinclude\n"
    assert "another path" in crew.requests["one"][0].system
    assert "bubblewrap is not installed" in crew.chat.notices()


async def test_without_bubblewrap_commands_ask_as_usual(crew, repo, no_bubblewrap):
    await crew.open(approval_policy="low-risk", attended=False)
    (result,) = await crew.child("one", sh("touch c.txt"))
    assert result.startswith("Declined")


async def test_a_workspace_past_the_limits_is_refused_and_never_shared(crew, repo, monkeypatch, start):
    monkeypatch.setattr(checkpoints, "MAX_FILES", 2)
    assert "so no private copy can be made" in await crew.lead(isolated("one"))
    assert not crew.agent("lead").children
    with pytest.raises(BandstandError, match="so no private copy can be made"):
        await start(worktree=True)


async def test_a_stopped_childs_half_done_work_stays_in_its_copy(crew, repo):
    thinking = held()
    crew.queue("one", edit("b.txt", "b", "half"), thinking)
    crew.queue("lead", isolated("one"), WAIT)
    chat = await crew.open()
    await chat.say("go")
    await until(lambda: len(crew.requests["one"]) == 2 and crew.record("one")["files"])
    chat.stop("one")
    await chat.idle()
    thinking.hold.set()
    assert '"changes": "not merged"' in crew.results("lead")[-1]
    assert "The user stopped one (a1)." in crew.heard("lead")
    assert crew.text("b.txt") == "b\n"
