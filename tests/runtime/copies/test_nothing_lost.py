"""Unmerged work outlives a quit, a kill and a clean-up, and nothing else stays on the disk."""

import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bandstand.runtime.api.commands.conversations import Fork
from bandstand.runtime.api.commands.review import BringBack, Discard, ListSubjects, Merge
from bandstand.runtime.base.home import folder_key
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.store.listing import delete_conversation
from bandstand.runtime.workspace import upkeep
from bandstand.runtime.workspace.cleaning import clean_up
from support.copies import isolated, merge, put
from support.driving import pid_in, until
from support.script import WAIT, call, sh

FIXTURE = Path(__file__).parents[2] / "fixtures" / "copies"


def on_disk(home):
    return sorted(path.name for path in home.copies.glob("*/*") if path.is_dir())


async def test_a_quit_and_a_clean_up_keep_only_what_is_unmerged(crew, repo, home):
    await crew.open(id="t")
    await crew.child("kept", sh("echo k > k.txt; git add -A; git commit -qm mine"))
    await crew.child("dropped", put("d.txt", "d"))
    await crew.child("idle", sh("true"))
    await crew.do(Discard("dropped"))
    await crew.quit()
    (home.copies / "t" / "check").mkdir()
    (home.copies / "deleted" / "a1").mkdir(parents=True)
    assert "1 copy may hold unmerged work" in "".join(use.remark for use in clean_up(home, dry_run=False))
    assert on_disk(home) == ["a1"]

    await crew.open(id="t")
    crew.queue("kept", sh("git log --format=%s"))
    await crew.lead(call("steer_subagent", agentId="kept", action="message", message="more"), WAIT, merge("kept"))
    assert crew.results("kept")[-1] == "mine\nfirst"
    await crew.do(BringBack("dropped"))
    await crew.do(Merge("dropped"))
    assert (crew.text("k.txt"), crew.text("d.txt")) == ("k\n", "d")
    await crew.quit()
    assert not list(home.copies.glob("*"))


async def test_pruning_at_its_limit_spares_unmerged_work_whose_folder_has_gone(crew, repo, home, monkeypatch):
    await crew.open(id="old")
    await crew.child("one", put("c.txt", "precious"))
    await crew.quit()
    await crew.open(id="new")
    await crew.lead(put("other.txt", "x"))
    await crew.quit()
    shutil.rmtree(home.copies)
    monkeypatch.setattr(upkeep, "MOST_BYTES", 1)
    clean_up(home, dry_run=False)
    await crew.open(id="old")
    crew.queue("one", sh("cat c.txt b.txt > d.txt"))
    await crew.lead(call("steer_subagent", agentId="one", action="message", message="more"), WAIT, merge("one"))
    assert crew.text("d.txt") == "preciousb\n"


async def test_what_a_command_wrote_just_before_a_kill_comes_back(crew, repo, project, tmp_path):
    crew.queue("one", sh(f"echo late > c.txt; echo $$ > {tmp_path}/pid; sleep 600"))
    crew.queue("lead", isolated("one"), WAIT)
    words = ["run", "--conversation", "t", "--approval-policy", "high-risk", "go"]
    with subprocess.Popen([Path(sys.executable).with_name("bandstand"), *words], stdin=subprocess.DEVNULL) as process:
        try:
            await until(lambda: pid_in(tmp_path / "pid"))
        finally:
            process.send_signal(signal.SIGKILL)
    await crew.open(id="t")
    assert [(each.name, each.state) for each in await crew.do(ListSubjects())] == [("one", "review")]
    await crew.do(Merge("one"))
    assert crew.text("c.txt") == "late\n"


async def test_a_fork_has_the_work_too_and_deleting_a_conversation_takes_its_copies(crew, repo, home):
    await crew.open(id="t")
    await crew.child("one", put("c.txt", "c"))
    fork = await crew.do(Fork())
    await crew.quit()
    delete_conversation(home, "t")
    assert not on_disk(home)
    await crew.open(id=fork)
    await crew.do(Merge("one"))
    assert crew.text("c.txt") == "c"


async def test_work_is_never_merged_into_another_project(crew, repo, project, home, monkeypatch):
    await crew.open(id="t")
    await crew.child("one", put("c.txt", "c"))
    await crew.quit()
    (other := project.with_name("other")).mkdir()
    monkeypatch.chdir(other)
    await crew.open(id="t")
    with pytest.raises(BandstandError, match=r"belongs to ~/shop\. Resume the conversation in that folder"):
        await crew.do(Merge("one"))
    await crew.quit()
    assert (on_disk(home), os.listdir(other)) == (["a1"], [])


async def test_stored_copies_open(crew, project, home, write):
    """Never regenerate the fixture."""
    write(project / "a.txt", "a\n")
    for log in (FIXTURE / "conversation").iterdir():
        write(home.conversations / "stored" / log.name, log.read_text().replace("PROJECT", str(project)))
    store = home.checkpoints / folder_key(project)
    shutil.copytree(FIXTURE / "objects", store / "objects")
    write(home.copies / "stored/a1/ready", (FIXTURE / "ready").read_bytes())
    write(home.copies / "stored/a1/files/a.txt", "a\n")
    write(home.copies / "stored/a1/files/waiting.txt", "written after the last record\n")
    await crew.open(id="stored")
    assert [(each.name, each.state) for each in await crew.do(ListSubjects())] == [
        ("waiting", "review"),
        ("dropped", "discarded"),
    ]
    await crew.do(BringBack("dropped"))
    for name in ("waiting", "dropped"):
        await crew.do(Merge(name))
    assert (crew.text("waiting.txt"), crew.text("dropped.txt")) == ("written after the last record\n", "dropped\n")


FILES = ["one.txt", "two.txt", "deep/three.txt"]
RESOLVE = sh("sed -i -e '/^|||||||/,/^=======/d' -e '/^<<<<<<</d' -e '/^>>>>>>>/d' " + " ".join(FILES))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SOAK_COPY_SEEDS", 3))))
async def test_random_edits_merges_conflicts_and_kills_lose_no_line_and_leave_no_marker(
    crew, repo, project, home, write, tmp_path, seed
):
    """Every edit adds a line that is like no other, so at the end each must be in the project."""
    chance, lines, children = random.Random(seed), [], []
    for name in FILES:
        write(project / name, "".join(f"{name} {number}\n" for number in range(8)))

    def adding():
        lines.append(f"added {len(lines)}")
        return f"sed -i '{chance.choice([1, 1, 4, 8])}i {lines[-1]}' {chance.choice(FILES)}"

    def everything():
        return "".join(map(crew.text, FILES)).splitlines()

    def message(name):
        return call("steer_subagent", agentId=name, action="message", message="more")

    async def land(name, by_user):
        crew.queue(name, RESOLVE)
        if by_user:
            await crew.do(Merge(name))
            await crew.chat.idle()
        else:
            await crew.lead(merge(name, **chance.choice([{}, {"paths": list(crew.record(name)["changed"])[:1]}])), WAIT)
        crew.queued[name].clear()

    async def kill_during(step):
        """All that is on disk at some moment of the step is kept, and what happens after it is thrown away."""
        save, countdown, frozen = crew.chat.engine.journal.log.flush, chance.randint(1, 12), tmp_path / "frozen"

        def flush():
            nonlocal countdown
            save()
            if not (countdown := countdown - 1):
                frozen.mkdir()
                subprocess.run(["cp", "-a", home.data, project, frozen], capture_output=True)

        crew.chat.engine.journal.log.flush = flush
        await step
        countdown = -1
        await crew.quit()
        if frozen.exists():
            for folder in (home.data, project):
                shutil.rmtree(folder)
                (frozen / folder.name).rename(folder)
            frozen.rmdir()
            os.chdir(project)
        await crew.open(id="t")

    await crew.open(id="t")
    for _ in range(14):
        states = {name: crew.record(name)["state"] for name in children}
        waiting = [name for name, state in states.items() if state == "review"]
        event = chance.choice(["child", "child", "more", "user", "merge", "merge", "discard", "kill", "kill"])
        for name in (name for name, state in states.items() if state == "conflict"):
            crew.queue(name, RESOLVE)
            await crew.lead(message(name), WAIT)
        if event == "user":
            subprocess.run(adding(), shell=True, cwd=project, check=True)
        elif event == "child" or not waiting:
            children.append(f"child{len(children)}")
            await crew.child(children[-1], sh(adding()), sh(adding()))
        elif event == "more":
            crew.queue(name := chance.choice(children), sh(adding()))
            await crew.lead(message(name), WAIT)
        elif event == "discard":
            await crew.do(Discard(name := chance.choice(waiting)))
            await crew.do(BringBack(name))
        else:
            step = land(chance.choice(waiting), by_user=chance.random() < 0.5)
            await (kill_during(step) if event == "kill" else step)
        assert not any(line.startswith(("<<<<<<<", "|||||||", "=======", ">>>>>>>")) for line in everything())

    for name in children:
        while (state := crew.record(name)["state"]) in ("review", "conflict"):
            if state == "conflict":
                crew.queue(name, RESOLVE)
                await crew.lead(message(name), WAIT)
            else:
                await land(name, by_user=True)
    assert {line for line in everything() if line.startswith("added")} == set(lines)
    await crew.quit()
    assert not on_disk(home)
