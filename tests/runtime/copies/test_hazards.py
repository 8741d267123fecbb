"""Merges that git finds clean, but that would cost the user their work or break their files."""

import pytest

from bandstand.runtime.api.commands.review import BringBack, Discard, Merge
from bandstand.runtime.exceptions import BandstandError
from support.copies import merge, put
from support.script import WAIT, call, sh

MARKED = "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n"


async def test_markers_from_the_childs_own_git_are_refused_and_once_committed_need_consent(crew, repo, project):
    for branch, switch in (("other", "-qc"), ("main", "-q")):
        repo("switch", switch, branch)
        (project / "b.txt").write_text(f"{branch}\n")
        repo("commit", "-qam", branch)
    await crew.child("one", sh("git merge other"))
    with pytest.raises(BandstandError, match=r"Conflict markers remain in b\.txt"):
        await crew.do(Merge("one"))
    crew.queue("one", sh("git commit -qam merged"))
    await crew.lead(call("steer_subagent", agentId="one", action="message", message="more"), WAIT)
    outcome = await crew.do(Merge("one"))
    assert (outcome.text, crew.text("b.txt")) == ("This merge adds conflict markers to b.txt.", "main\n")
    assert (await crew.do(Merge("one", accepted=outcome.hazards))).result == "merged"


async def test_work_on_the_users_changes_and_on_old_markers_needs_no_consent(crew, repo, project, write):
    write(project / "b.txt", "b\nresult = compute(first, second)\n")
    write(project / "fixture.txt", MARKED * 2)
    await crew.open(attended=False)
    await crew.child("one", sh("sed -i s/compute/computed/ b.txt; mv fixture.txt new.txt; echo x >> new.txt; rm a.txt"))
    assert await crew.lead(merge("one")) == "Merged 3 files from one."


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("git stash -q", "a.txt, b.txt"),
        ("git checkout -- a.txt; echo good >> a.txt; git clean -fq", "a.txt, untracked.txt"),
    ],
)
async def test_undoing_the_users_uncommitted_work_is_declined_with_nobody_to_ask(crew, repo, project, command, lost):
    (project / "a.txt").write_text(crew.text("a.txt") + "the user's\n")
    (project / "b.txt").unlink()
    (project / "untracked.txt").write_text("the user's\n")
    before = repo("diff"), repo("status", "--short")
    await crew.open(attended=False)
    await crew.child("one", sh(command))
    assert f"it undoes your uncommitted changes to {lost})" in await crew.lead(merge("one"))
    assert (repo("diff"), repo("status", "--short")) == before


async def test_a_file_that_git_cannot_combine_replaces_the_users_only_with_their_consent(crew, repo, project):
    (project / "logo.png").write_bytes(b"\0base")
    await crew.child("one", sh(r"printf '\0child' > logo.png"))
    (project / "logo.png").write_bytes(b"\0user")
    await crew.lead(merge("one"), WAIT)
    assert "except in logo.png" in crew.heard("one")
    assert (await crew.do(Merge("one"))).result == "needs consent"
    crew.queue("lead", merge("one"))
    await crew.chat.say("go")
    assert "It replaces your version of logo.png" in (await crew.chat.asked()).subject
    assert crew.text("logo.png") == "\0user"
    await crew.chat.reply()
    await crew.chat.idle()
    assert crew.text("logo.png") == "\0child"


@pytest.mark.parametrize(("decision", "told"), [(Merge, "merged in /diff"), (Discard, "discarded in /diff")])
async def test_the_leads_card_goes_once_the_user_has_decided(crew, repo, decision, told):
    await crew.child("one", put("c.txt", "c"))
    await crew.chat.do(crew.chat.set_policy("low-risk"))
    crew.queue("lead", merge("one"))
    await crew.chat.say("go")
    await crew.chat.asked()
    await crew.do(decision("one"))
    await crew.chat.idle()
    assert told in crew.results("lead")[-1]


async def test_a_partial_merge_can_be_undone(crew, repo):
    await crew.child("one", put("c.txt", "c"), put("d.txt", "d"))
    await crew.lead(merge("one", paths=["c.txt"]))
    await crew.do(BringBack("one"))
    assert (repo("status", "--short"), list(await crew.files("one"))) == ("", ["c.txt", "d.txt"])
    with pytest.raises(BandstandError, match="neither merged nor discarded"):
        await crew.do(BringBack("one"))


async def test_what_the_team_wrote_is_not_taken_for_the_users_work(crew, repo, project):
    (project / "a.txt").write_text(crew.text("a.txt") + "the user's\n")
    await crew.open(attended=False)
    await crew.child("one", sh("echo a wrong fix >> b.txt; echo draft > new.txt; echo more >> a.txt"))
    await crew.lead(merge("one"))
    await crew.child("two", sh("git checkout -q b.txt; rm new.txt"))
    assert await crew.lead(merge("two")) == "Merged 2 files from two."
    await crew.child("three", sh("git checkout -q a.txt"))
    assert "it undoes your uncommitted changes to a.txt" in await crew.lead(merge("three"))


async def test_what_has_been_committed_since_is_not_taken_for_uncommitted(crew, repo, project):
    await crew.open(attended=False)
    (project / "old.log").touch()
    await crew.lead(sh("sed -i 's/^line 10$/ten/' a.txt; git commit -qam ten"), sh("rm old.log; echo made > new.txt"))
    await crew.lead(sh("sed -i 's/^line 20$/twenty/' a.txt"))
    await crew.child("one", sh("sed -i 's/^twenty$/line 20/; s/^line 30$/thirty/' a.txt; rm new.txt"))
    assert await crew.lead(merge("one")) == "Merged 2 files from one."
    repo("commit", "-qam", "thirty")
    await crew.child("two", sh("sed -i 's/^line 1$/one/' a.txt"))
    assert await crew.lead(merge("two")) == "Merged 1 file from two."
