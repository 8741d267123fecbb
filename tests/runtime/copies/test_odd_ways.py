"""What models and users really do with copies, where work could be lost or the user's files harmed."""

import os
import subprocess

import pytest

from bandstand.runtime.api.commands.changes import Redo, Undo
from bandstand.runtime.api.commands.review import BringBack, Discard, Merge
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.workspace.confining.bubblewrap import has_overlays
from support.copies import isolated, merge, put
from support.sandboxing import needs_sandbox
from support.script import WAIT, call, sh

MORE = call("steer_subagent", agentId="one", action="message", message="more")


@pytest.mark.parametrize(
    ("away", "back", "place"),
    [
        ("git stash -q", "git stash pop", "git's stash"),
        ("git checkout -qb topic; git commit -qam x; git checkout -q main", "git merge topic", "the branch topic"),
    ],
)
async def test_work_that_git_holds_keeps_its_copy(crew, repo, away, back, place):
    repo("commit", "-qm", "the user's own, on another branch", "--allow-empty")
    repo("branch", "users")
    repo("reset", "-q", "HEAD~")
    await crew.child("one", sh(f"echo work > b.txt; {away}"))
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
    assert await crew.lead(merge("one")) == (
        "Merged 1 file from one. The check passed. What it installed or built in deps is not merged."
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
