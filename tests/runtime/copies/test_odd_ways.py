"""What models and users really do with copies, where work could be lost or the user's files harmed."""

import asyncio
import errno
import os
import subprocess
import sys

import pytest

from bandstand.runtime.api.commands.changes import Redo, Undo
from bandstand.runtime.api.commands.review import BringBack, Discard, ListSubjects, Merge
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.workspace.changes import ChangeLog
from bandstand.runtime.workspace.confining import bubblewrap
from bandstand.runtime.workspace.confining.bubblewrap import has_overlays
from bandstand.runtime.workspace.private_copy import PrivateCopy
from support.copies import isolated, merge, put
from support.driving import until
from support.sandboxing import needs_sandbox
from support.script import WAIT, call, sh

MORE = call("steer_subagent", agentId="one", action="message", message="more")


@pytest.mark.parametrize(
    ("away", "back", "place"),
    [
        ("git stash -q", "git stash pop", "git's stash"),
        ("git checkout -qb topic; git commit -qam x; git checkout -q main", "git merge topic", "the branch topic"),
        ("git switch -qd; git commit -qam x; git switch -q main", "git cherry-pick HEAD@{1}", "the commit"),
    ],
)
async def test_work_that_git_holds_keeps_its_copy(crew, repo, away, back, place):
    repo("commit", "-qm", "the user's own, on another branch", "--allow-empty")
    repo("branch", "users")
    repo("reset", "-q", "HEAD~")
    await crew.child("one", sh(f"echo work > b.txt; {away}"))
    if place == "the commit":
        place += f" {(crew.folder('one') / '.git/logs/HEAD').read_text().splitlines()[-1][:10]}"
    assert f"It left work in {place}." in crew.results("lead")[-1]
    assert f"it left work in {place}." in await crew.lead(merge("one"))
    crew.queue("one", sh(back))
    assert await crew.lead(MORE, WAIT, merge("one")) == "Merged 1 file from one."
    assert crew.text("b.txt") == "work\n"


async def test_undoing_a_merge_takes_out_only_what_it_put_in(crew, repo, project):
    await crew.child("one", sh("sed -i '1i import os' a.txt; echo 1 > one.txt"))
    await crew.child("two", sh("sed -i '1i import os' a.txt; echo fixed > b.txt; echo 2 > two.txt"))
    (project / "b.txt").write_text("fixed\n")
    for command in (Merge("one"), Merge("two"), BringBack("two")):
        await crew.do(command)
    assert repo("status", "--short") == " M a.txt\n M b.txt\n?? one.txt\n"


@pytest.mark.parametrize("merged_twice", [True, False])
async def test_undo_gives_back_every_round_of_a_childs_work(crew, repo, merged_twice):
    crew.queue("one", put("first.txt", "1"), "done", put("second.txt", "2"))
    await crew.lead(isolated("one"), WAIT, merge("one"), MORE, WAIT, *[merge("one")][:merged_twice])
    before = repo("status", "--short"), crew.record("one")
    await crew.do(Undo(conversation=False))
    assert (repo("status", "--short"), set(await crew.files("one"))) == ("", {"first.txt", "second.txt"})
    await crew.do(Redo())
    assert (repo("status", "--short"), crew.record("one")) == before


@needs_sandbox
async def test_the_users_ignored_files_are_no_work_when_a_child_stops_ignoring_them(crew, repo, project, write):
    for name in ("x.log", ".env", "deps/lib"):
        write(project / name, "the user's")
    await crew.child("one", put(".gitignore", "other\n"))
    assert list(await crew.files("one")) == [".gitignore"]
    await crew.do(Merge("one"))
    await crew.do(BringBack("one"))
    assert [crew.text(name) for name in ("x.log", ".env", "deps/lib")] == ["the user's"] * 3


async def test_a_file_added_to_git_by_force_is_work(crew, repo):
    await crew.child("one", sh("echo sample > sample.log; echo noise > run.log; git add -f sample.log"))
    assert list(await crew.files("one")) == ["sample.log"]


@needs_sandbox
async def test_a_very_large_file_moves_with_its_folder(crew, repo, project, write):
    content = write(project / "data/large.bin", os.urandom(1000) * 21_000).read_bytes()
    await crew.child("one", sh("mv data assets"))
    await crew.lead(merge("one"))
    assert (project / "assets/large.bin").read_bytes() == content
    assert not (project / "data").exists()


@needs_sandbox
async def test_what_a_child_installs_is_there_for_its_children_and_its_check(crew, repo, project, write, tmp_path):
    if not has_overlays(tmp_path):
        pytest.skip("ignored folders are read-only here")
    write(project / "deps/old", "old\n")
    await crew.open(check="cat deps/new && test ! -e deps/old")
    crew.queue("inner", sh("cat deps/* run.log"))
    await crew.child(
        "one", sh("rm deps/old; echo new > deps/new; echo log > run.log; touch c"), isolated("inner"), WAIT
    )
    assert crew.results("inner") == ["new\nlog"]
    assert (await crew.lead(merge("one"))).startswith(
        "Merged 1 file from one. The check passed. Ignored by git, so not merged: deps/new, run.log (kept in "
    )
    assert os.listdir(project / "deps") == ["old"]


async def test_a_conversations_copy_keeps_what_was_installed_through_merges_and_discards(crew, repo, project):
    await crew.open(worktree=True)
    await crew.lead(sh("mkdir deps; echo lib > deps/new; echo c > c.txt; git add -A; git commit -qm mine"))
    (project / "b.txt").write_text("user\n")
    await crew.do(Merge("lead"))
    await crew.lead(put("dropped.txt", "d"))
    await crew.do(Discard("lead"))
    assert await crew.lead(sh("git log -1 --format=%s; cat deps/new b.txt; ls")) == (
        "mine\nlib\nuser\na.txt\nb.txt\nc.txt\ndeps"
    )
    await crew.do(BringBack("lead"))
    assert list(await crew.files("lead")) == ["dropped.txt"]


async def test_the_lead_hears_of_work_that_a_child_forgot_to_merge(crew, repo):
    crew.queue("inner", put("c.txt", "c"))
    await crew.child("one", isolated("inner"), WAIT)
    assert '"subagentsItLeftUnmerged": ["inner (a2)"]' in crew.results("lead")[-1]
    assert await crew.lead(merge("inner")) == "Merged 1 file from inner."


@pytest.mark.parametrize(("child", "user"), [("echo k > x", "mkdir x; echo u > x/y"), ("ln -s a.txt x", "echo u > x")])
async def test_a_name_that_git_made_up_never_lands(crew, repo, project, child, user):
    await crew.child("one", sh(child))
    subprocess.run(user, shell=True, cwd=project, check=True)
    assert (await crew.do(Merge("one"))).result == "conflict"
    await crew.chat.idle()
    with pytest.raises(BandstandError, match="markers remain in x~"):
        await crew.do(Merge("one"))


async def test_a_resolved_conflict_of_renames_can_be_merged(crew, repo, project):
    await crew.child("one", sh("mv a.txt childs.txt; rm b.txt"))
    assert "1 file of its copy still awaits" in await crew.lead(merge("one", paths=["b.txt"]))
    repo("mv", "a.txt", "users.txt")
    crew.queue("one", sh("rm users.txt"))
    assert await crew.lead(merge("one"), WAIT, merge("one")) == "Merged 1 file from one."
    assert sorted(path.name for path in project.glob("*.txt")) == ["childs.txt"]


@needs_sandbox
async def test_a_build_of_the_users_does_not_pass_for_the_childs(crew, repo, project, write, tmp_path):
    if not has_overlays(tmp_path):
        pytest.skip("ignored folders are read-only here")
    write(project / "Makefile", "deps/built: b.txt\n\t@cp b.txt deps/built\n")
    write(project / "deps/other", "")

    def user_builds(request):
        subprocess.run(["make"], cwd=project, check=True)
        return sh("make -s --no-print-directory; cat deps/built")

    assert (await crew.child("one", put("b.txt", "child\n"), user_builds))[-1] == "child"


async def test_without_bubblewrap_a_copied_environment_leads_into_the_copy(crew, repo, project, write, monkeypatch):
    monkeypatch.setattr(bubblewrap, "_probe", lambda program: "bubblewrap is not installed")
    write(project / "src/shop.py", "PRICE = 1\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / "deps"], check=True)
    write(next(project.glob("deps/lib/*/site-packages")) / "shop.pth", f"{project}/src\n")
    tests = f"#!{project}/deps/bin/python\nimport shop\nassert shop.PRICE == 1\n"
    write(project / "deps/bin/tests", tests).chmod(0o755)
    await crew.open(check="PYTHONDONTWRITEBYTECODE=1 deps/bin/tests")
    await crew.child("one", put("src/shop.py", "PRICE = 2\n"))
    if not (crew.folder("one") / "deps").exists():  # This disk cannot clone.
        assert "list them in .worktreeinclude" in (await crew.do(Merge("one"))).text
        assert not crew.agent("one").live
        write(project / ".worktreeinclude", "deps/\n")
    outcome = await crew.do(Merge("one"))
    assert (outcome.result, outcome.checked["failed_before"]) == ("check failed", False)


async def test_a_copy_that_cannot_be_read_is_named_and_can_be_discarded(crew, repo, monkeypatch):
    async def fail(self, base, tip):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(PrivateCopy, "look", fail)
    await crew.child("one", put("c.txt", "c"))
    assert "The copy of one, in " in crew.results("lead")[-1]
    assert [each.name for each in await crew.do(ListSubjects())] == ["one"]
    assert "No space left" in (await crew.files("one"))["."].remark
    await crew.do(Discard("one"))
    assert not crew.folder("one").exists()


async def test_a_discard_ends_a_merge_that_waits_its_turn(crew, repo, project, tmp_path):
    await crew.open(check=f"touch {tmp_path}/checking; until test -e {tmp_path}/go; do sleep 0.02; done")
    for name in ("one", "two"):
        await crew.child(name, put("b.txt", name))
    first = asyncio.ensure_future(crew.do(Merge("one")))
    await until((tmp_path / "checking").exists)
    second = asyncio.ensure_future(crew.do(Merge("two")))
    await crew.files("two")
    await crew.do(Discard("two"))
    (tmp_path / "go").touch()
    await asyncio.gather(first, second, return_exceptions=True)
    assert (crew.text("b.txt"), crew.record("two")["state"], crew.agent("two").live) == ("one", "discarded", False)


async def test_private_files_stay_private(crew, repo, project):
    (project / "b.txt").chmod(0o600)
    assert await crew.child("one", sh("ls -l b.txt | cut -c-10; umask 077; touch c.txt")) == ["-rw-------"]
    await crew.lead(merge("one"))
    assert (project / "c.txt").stat().st_mode & 0o777 == 0o600


async def test_half_a_merge_is_named_on_resuming_and_can_be_finished_and_undone(crew, repo, monkeypatch):
    await crew.open(id="t")
    await crew.child("one", put("c.txt", "c"), put("d.txt", "d"))
    land = ChangeLog.land

    def killed_halfway(self, files):
        land(self, files[:1])
        raise RuntimeError("nothing catches this, as nothing would a kill")

    with monkeypatch.context() as patch:
        patch.setattr(ChangeLog, "land", killed_halfway)
        with pytest.raises(RuntimeError):
            await crew.do(Merge("one"))
    await crew.quit()
    assert "your files may hold part of it" in (await crew.open(id="t")).notices()
    await crew.do(Merge("one"))
    assert repo("status", "--short") == "?? c.txt\n?? d.txt\n"
    await crew.do(BringBack("one"))
    assert repo("status", "--short") == ""
