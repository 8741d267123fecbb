"""Checkpoints are packed and pruned, and `bandstand clean` frees only what no conversation needs."""

import os
import random
import subprocess

import pytest

from bandstand.runtime import Options
from bandstand.runtime.base.disk import in_use, size_of
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.store.listing import delete_conversation
from bandstand.runtime.workspace import checkpoints, upkeep
from bandstand.runtime.workspace.cleaning import clean_up
from support.driving import Driven, until
from support.server import sh
from support.terminal import BANDSTAND

FREE = Options(approval_policy="high-risk")
MEGABYTE = 1_000_000


def clean(*flags):
    return subprocess.run([BANDSTAND, "clean", *flags], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def delete_a_megabyte(server, project):
    """Has a conversation delete a file of its own name, which then exists only in the checkpoints."""

    async def delete(name):
        (project / name).write_bytes(random.Random(name).randbytes(MEGABYTE))
        server.script(sh(f"rm {name}"), "ok")
        async with Driven(FREE, id=name) as chat:
            await chat.ask("go")

    return delete


async def undone(name, project):
    async with Driven(FREE, id=name) as chat:
        await chat.do(chat.undo())
    return (project / name).read_bytes() == random.Random(name).randbytes(MEGABYTE)


async def test_many_versions_of_a_large_file_are_packed_as_they_come(start, server, project, home, monkeypatch):
    monkeypatch.setattr(upkeep, "PACK_AFTER_BYTES", 10 * MEGABYTE)
    (project / "f").write_bytes(original := random.Random(0).randbytes(MEGABYTE))
    server.script(*(sh(f"echo {number} >> f") for number in range(12)), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    await until(lambda: size_of(home.checkpoints) < 5 * MEGABYTE)
    await chat.do(chat.undo())
    assert (project / "f").read_bytes() == original


async def test_clean_frees_what_only_a_deleted_conversation_needed(delete_a_megabyte, project, home):
    for name in ("kept", "deleted"):
        await delete_a_megabyte(name)
    delete_conversation(home, "deleted")
    before = size_of(home.checkpoints)
    assert "About 1.0 MB can be freed" in clean("--dry-run")
    assert size_of(home.checkpoints) - before < 10_000
    assert "Freed 1.0 MB" in clean()
    assert await undone("kept", project)


async def test_clean_leaves_what_an_open_conversation_uses(start, server, project, home, write):
    (project / "f").write_text("before")
    server.script(sh("echo after > f"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    busy, idle = (write(home.data / "caches" / name / "go" / "built", "x") for name in ("busy", "idle"))
    idle.parent.chmod(0o555)
    with in_use(home.data / "caches" / "busy"):
        assert clean().count("Those of 1 project are left, since a conversation is using them.") == 2
    assert (busy.exists(), idle.exists()) == (True, False)
    await chat.do(chat.undo())
    assert (project / "f").read_text() == "before"


def test_clean_with_nothing_stored():
    assert "Freed 0 KB" in clean()


async def test_past_the_limit_the_conversations_used_longest_ago_lose_their_versions(
    delete_a_megabyte, project, home, monkeypatch
):
    for age, name in ((300, "oldest"), (200, "older"), (100, "newest")):
        await delete_a_megabyte(name)
        os.utime(home.conversations / name / "lead.jsonl", (1e9 - age, 1e9 - age))
    monkeypatch.setattr(upkeep, "MOST_BYTES", 1.5 * MEGABYTE)
    clean_up(home, dry_run=False)
    assert await undone("newest", project) and await undone("older", project)
    with pytest.raises(StoreError, match="no longer stored"):
        await undone("oldest", project)


async def test_a_large_store_is_pruned_as_a_conversation_closes_once_a_week(
    delete_a_megabyte, project, home, monkeypatch
):
    monkeypatch.setattr(upkeep, "PRUNE_FROM_BYTES", MEGABYTE)
    await delete_a_megabyte("deleted")
    delete_conversation(home, "deleted")
    await delete_a_megabyte("second")
    assert size_of(home.checkpoints) > 2 * MEGABYTE
    os.utime(next(home.checkpoints.glob("*/checked")), (0, 0))
    await delete_a_megabyte("third")
    assert 2 * MEGABYTE < size_of(home.checkpoints) < 2.5 * MEGABYTE
    assert await undone("second", project)


async def test_many_files_go_straight_into_packs_and_come_back_as_they_last_were(
    server, project, home, write, monkeypatch
):
    monkeypatch.setattr(checkpoints, "_BYTES_WORTH_A_CORE", 5000)
    write(project / ".gitattributes", "* text=auto ident\n")
    files = [write(project / "src" / f"{number}.py", "") for number in range(700)]
    (project / "src" / "link").symlink_to("0.py")
    for sitting in ("first", "second"):
        contents = [f"$Id: {sitting} $ {path.name}\r\n".encode() for path in files]
        for path, content in zip(files, contents, strict=True):
            path.write_bytes(content)
        server.script(sh("rm -r src"), "ok")
        async with Driven(FREE) as chat:
            await chat.ask("go")
            assert not (project / "src").exists()
            await chat.do(chat.undo())
        assert [path.read_bytes() for path in files] == contents
        assert os.readlink(project / "src" / "link") == "0.py"
    [store] = [each for each in home.checkpoints.iterdir() if each.is_dir()]
    assert len(list(store.glob("objects/??/*"))) < 50
