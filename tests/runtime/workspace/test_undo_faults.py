"""Undo where work overlaps, is killed, moves to another folder, or touches more than a file's text."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bandstand.runtime import Options
from bandstand.runtime.base.home import folder_key
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.workspace import checkpoints
from support.driving import Driven, alive, pid_in, until
from support.server import WAIT, call, cast, held, sh, spawn
from support.terminal import BANDSTAND

FREE = Options(approval_policy="high-risk")
FIRST_RELEASE = Path(__file__).parents[2] / "fixtures" / "v1-undo"


def until_there_is(path):
    return f"until [ -e {path} ]; do sleep 0.01; done"


async def test_changes_belong_to_the_folder_where_they_were_made(server, project, write):
    elsewhere = project.with_name("other")
    write(elsewhere / "NOTES.md", "notes")
    lead = [[call("write_file", path="NOTES.md", content="notes"), spawn("c"), WAIT], "done"]
    server.respond = cast(lead, c=["ok", sh("touch by-child"), "ok"])
    async with Driven(FREE, id="t") as chat:
        await chat.ask("go")
    async with Driven(FREE, id="t", folder=elsewhere, attended=True) as chat:
        assert "began in ~/shop. Its agents now work in ~/other" in chat.notices()
        await chat.say("again", "c")
        await chat.idle()
        assert (elsewhere / "by-child").exists()
        assert [each.path for each in (await chat.do(chat.preview_undo())).files] == ["by-child"]
        await chat.do(chat.undo(conversation=False))
    assert [path.name for path in elsewhere.iterdir()] == ["NOTES.md"]
    async with Driven(FREE, id="t") as chat:
        await chat.do(chat.redo())
        assert [path.name for path in project.iterdir()] == ["NOTES.md"]
        await chat.do(chat.undo())
    assert (list(project.iterdir()), (elsewhere / "NOTES.md").read_text()) == ([], "notes")


async def test_an_edit_in_the_middle_of_a_slow_command_is_undone_to_the_original(start, server, project, tmp_path):
    (project / "f").write_text("original\n")
    edit = held(calls=[call("edit_file", path="f", old="slow", new="quick")])
    slow = sh(f"echo slow > f; {until_there_is(tmp_path / 'go')}")
    server.respond = cast([[spawn("a"), spawn("b"), WAIT], "done"], a=[slow, "ok"], b=[edit, "ok"])
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until(lambda: (project / "f").read_text() == "slow\n")
    edit.hold.set()
    await chat.reaches("b", "done")
    (tmp_path / "go").touch()
    await chat.idle()
    (changed,) = (await chat.do(chat.preview_undo())).files
    assert (changed.edited_since, changed.authors) == (False, ["a1", "a2"])
    await chat.do(chat.undo())
    assert (project / "f").read_text() == "original\n"


async def test_what_a_command_had_done_at_a_kill_is_undone(server, project, write, tmp_path):
    write(project / "src" / "main.py", "print(1)\n")
    write(project / "mine", "before")
    server.script(sh(f"rm -rf src; echo $$ > {tmp_path / 'pid'}; sleep 30"))
    command = [BANDSTAND, "run", "--approval-policy", "high-risk", "--conversation", "t", "go"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        pid = await until(lambda: pid_in(tmp_path / "pid"))
        process.kill()
    await until(lambda: not alive(pid))
    write(project / "mine", "after the kill")
    subprocess.run([BANDSTAND, "clean"], check=True, capture_output=True)
    async with Driven(FREE, id="t") as chat:
        files = (await chat.do(chat.preview_undo())).files
        assert {each.path: each.edited_since for each in files} == {"src/main.py": False, "mine": True}
        await chat.do(chat.undo())
    assert [(project / name).read_text() for name in ("src/main.py", "mine")] == ["print(1)\n", "after the kill"]


@pytest.mark.parametrize("writer", ["another Bandstand", "the user's own command"])
async def test_what_someone_else_writes_during_a_command_is_not_undone_unasked(
    start, server, project, tmp_path, writer
):
    def respond(request):
        if request.step:
            return "ok"
        slow = sh(f"touch ours; {until_there_is(tmp_path / 'go')}")
        return slow if request.task == "go" else call("write_file", path="theirs", content="x")

    server.respond = respond
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until((project / "ours").exists)
    if writer == "another Bandstand":
        command = [BANDSTAND, "run", "--approval-policy", "high-risk", "write"]
        await asyncio.to_thread(subprocess.run, command, stdin=subprocess.DEVNULL, check=True, capture_output=True)
    else:
        await chat.do(chat.run_command("touch theirs"))
        await until((project / "theirs").exists)
    (tmp_path / "go").touch()
    await chat.idle()
    asks = {each.path: each.edited_since for each in (await chat.do(chat.preview_undo())).files}
    # Another Bandstand's edit names its file, whereas a command could have changed any.
    assert asks == {"theirs": True, "ours": writer != "another Bandstand"}
    await chat.do(chat.undo())
    assert (project / "theirs").exists()


async def test_permissions_come_back_even_those_set_between_two_turns(start, server, project, write):
    secret, later = write(project / "private" / "key", "k"), write(project / "later", "l")
    secret.chmod(0o600)
    secret.parent.chmod(0o700)
    server.script(sh("touch first"), "ok", sh("rm -r private later; chmod 400 first"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("one")
    later.chmod(0o640)
    paths = secret, secret.parent, later, project / "first"
    before = [path.stat().st_mode for path in paths]
    await chat.ask("two")
    await chat.do(chat.undo())
    assert [path.stat().st_mode for path in paths] == before


async def test_a_folder_that_becomes_a_link_comes_back(start, server, project, git, write):
    write(project / "lib" / "a", "1")
    git("add", ".")
    server.script(sh("mv lib real && ln -s real lib"), sh("echo 2 > lib/a"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    await chat.do(chat.undo())
    assert "miss" not in chat.notices()
    assert sorted(path.name for path in project.iterdir()) == [".git", "lib"]
    assert ((project / "lib").is_symlink(), (project / "lib" / "a").read_text()) == (False, "1")


def test_run_warns_when_a_checkpoint_fails(server, home, write):
    write(home.checkpoints, "a file where the folder should be")
    server.script(sh("touch f"), "ok")
    command = [BANDSTAND, "run", "--approval-policy", "high-risk", "go"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, check=True, capture_output=True, text=True)
    assert done.stderr.startswith("Warning: No checkpoint was made, so /undo will miss this change.")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (r"printf 'a\r\nb\r\n' > f", "Only its line endings differ: LF to CRLF"),
        ("chmod 600 f", "Only its permissions differ"),
        (r"printf '\357\273\277a\nb\n' > f", "Only its encoding"),
        (r"printf '\377\376a\0\n\0c\0\n\0' > f", "-b\n+c\n"),
    ],
)
async def test_the_diff_says_what_differs_where_the_lines_do_not(start, server, project, command, said):
    (project / "f").write_text("a\nb\n")
    server.script(sh(command), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    assert said in (await chat.do(chat.diff())).diff


async def test_new_files_are_found_wherever_they_appear_and_old_ones_are_never_taken_for_new(
    start, server, project, git, write, monkeypatch
):
    monkeypatch.setattr(checkpoints, "MAX_FILE_BYTES", 100)
    kept = {".gitignore": "*.log\n", "logs/old.log": "", "big": "x" * 101, "local": "", "forced.log": "", "inner/f": ""}
    for name, text in kept.items():
        write(project / name, text)
    write(project / ".git" / "info" / "exclude", "local\n")
    (project / "empty" / "deep").mkdir(parents=True)
    git("add", "-f", "forced.log")
    git("init", "-q", "inner")
    made = ["logs/new", "empty/deep/new", "inner/new", "clone/new", "a*b/new"]
    steps = ["true", "true", "git init -q clone; mkdir 'a*b'", *(f"touch '{name}'" for name in made)]
    steps += ["echo 1 > forced.log; echo 1 > local; echo 1 > big", "echo 1 > logs/old.log; : > .gitignore"]
    server.script(*(sh(f"{step}; touch .") for step in steps), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    assert {each.path for each in (await chat.do(chat.diff())).files} == {*made, "forced.log", ".gitignore"}


async def test_commands_that_start_together_share_their_checkpoints(start, server, tmp_path, monkeypatch, configure):
    taken, take = [], checkpoints.Checkpointer.take
    children = [f"c{number}" for number in range(10)]
    configure(maxLiveSubagents=10)
    chat = await start(approval_policy="high-risk")

    def take_once_all_have_asked(self):
        while not taken and len(os.listdir(self._store.folder / "calls")) < len(children):
            os.sched_yield()
        taken.append(True)
        return take(self)

    monkeypatch.setattr(checkpoints.Checkpointer, "take", take_once_all_have_asked)
    command = sh(f"touch {tmp_path}/began$$; {until_there_is(tmp_path / 'go')}")
    server.respond = cast([[*map(spawn, children), WAIT], "done"], others=[command, "ok"])
    await chat.say("go")
    await until(lambda: len(list(tmp_path.glob("began*"))) == len(children))
    assert len(taken) <= 2
    (tmp_path / "go").touch()
    await chat.idle()


async def test_a_missing_version_is_named_and_nothing_is_touched(start, server, project, home):
    (project / "old").write_text("old")
    server.script(sh("rm old; touch new"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    shutil.rmtree(home.checkpoints)
    with pytest.raises(StoreError, match="version of old is no longer stored"):
        await chat.do(chat.undo())
    assert [path.name for path in project.iterdir()] == ["new"]


async def test_checkpoints_of_the_first_release_still_undo_after_a_clean(start, server, project, home, write):
    shutil.copytree(FIRST_RELEASE / "store", store := home.checkpoints / folder_key(project))
    (store / "refs").mkdir(exist_ok=True)
    log = (FIRST_RELEASE / "lead.jsonl").read_text().replace("/home/user/shop", str(project))
    write(home.conversations / "old" / "lead.jsonl", log)
    write(project / "price.py", "PRICE = 2\n").chmod(0o600)
    write(project / "made", "made\n")
    subprocess.run([BANDSTAND, "clean"], check=True, capture_output=True)
    chat = await start(id="old", approval_policy="high-risk")
    first = (await chat.do(chat.list_turns()))[0].id
    server.script(sh("echo 'PRICE = 3' > price.py"), "ok")
    await chat.ask("more")
    await chat.do(chat.undo(first))
    assert {path.name: path.read_text() for path in project.iterdir()} == {"price.py": "PRICE = 1\n", "gone": "gone\n"}
    assert (project / "price.py").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "command",
    [
        "rm f z; mkdir f; echo 1 > f/x",
        "rm f z; mkdir -p f/empty",
        "rm link; cp -r real link",
        "ln -f f z",
        "mv real moved",
    ],
)
async def test_a_path_that_changes_its_kind_comes_back(start, server, project, write, command):
    files = {"f": "first", "z": "last", "real/a": "inner"}
    for name, text in files.items():
        write(project / name, text)
    (project / "link").symlink_to("real")
    server.script(sh("touch first-look"), sh(command), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    await chat.do(chat.undo())
    assert {name: (project / name).read_text() for name in files} == files
    assert (sorted(os.listdir(project)), os.readlink(project / "link")) == (["f", "link", "real", "z"], "real")


async def test_a_folder_that_the_user_put_in_a_files_place_is_theirs(start, server, project, write):
    write(project / "notes", "a file")
    server.script(sh("touch one"), "ok", sh("touch two"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("one")
    (project / "notes").unlink()
    write(project / "notes" / "a.md", "mine")
    await chat.ask("two")
    assert [each.path for each in (await chat.do(chat.preview_undo())).files] == ["two"]


@pytest.mark.parametrize(
    ("command", "precious"),
    [
        ("rm data/.gitignore", "data/a.csv"),
        ("echo '!a.env' > s/.gitignore", "s/a.env"),
        ("mv s/a.env s/a.local", "s/a.local"),
        ("mv s/a.env s/a.local; echo more >> s/a.local", "s/a.local"),
        ("gzip -c s/a.env > a.gz; rm -r s", "a.gz"),
        ("cat data/a.csv > a.csv; rm data/a.csv", "a.csv"),
        ("mv ../outside .", "outside"),
        ("head -c 50 big > part; rm big", "part"),
    ],
)
async def test_the_only_copy_of_what_no_checkpoint_held_is_not_deleted_unasked(
    start, server, project, write, monkeypatch, command, precious
):
    monkeypatch.setattr(checkpoints, "MAX_FILE_BYTES", 100)
    files = {".gitignore": "*.env", "data/.gitignore": "*", "data/a.csv": "1", "s/a.env": "2", "../outside": "3"}
    for name, text in {**files, "big": "x" * 101}.items():
        os.utime(write(project / name, text), (1e9, 1e9))
    server.script(sh(command), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    await chat.do(chat.undo())
    assert (project / precious).exists()


async def test_removing_caches_and_stored_files_casts_no_doubt_on_new_ones(start, server, project, write):
    for name in ("old/a", "__pycache__/a.pyc", "target/CACHEDIR.TAG", "target/debug/a", "kept.log"):
        write(project / name, name)
    write(project / ".gitignore", "__pycache__\ntarget\n*.log\n")
    server.script(sh("rm -r old __pycache__ target; echo 1 > kept.log; echo 1 > new"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    files = (await chat.do(chat.preview_undo())).files
    assert {each.path: each.edited_since for each in files} == {"new": False, "old/a": False}


async def test_permissions_do_not_depend_on_the_umask_at_the_time_of_the_undo(server, project, write):
    server.script(sh("rm -r private"), "ok")
    usual = os.umask(0o077)
    try:
        secret = write(project / "private" / "key", "k")
        async with Driven(FREE, id="t") as chat:
            await chat.ask("go")
        os.umask(0o022)
        async with Driven(FREE, id="t") as chat:
            await chat.do(chat.undo())
    finally:
        os.umask(usual)
    assert [path.stat().st_mode & 0o777 for path in (secret, secret.parent)] == [0o600, 0o700]


async def test_what_a_command_writes_as_it_is_stopped_is_undone(start, server, project):
    server.script(sh("trap 'sleep 0.2; touch late; exit' TERM; touch early; while :; do sleep 0.01; done"))
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until((project / "early").exists)
    chat.interrupt()
    await chat.idle()
    assert [each.path for each in (await chat.do(chat.preview_undo())).files] == ["early", "late"]


async def test_an_obstacle_is_named_and_the_other_files_are_restored(start, server, project, write):
    for name in ("d/a", "z"):
        write(project / name, name)
    server.script(sh("rm -r d z"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    write(project / "d", "mine")
    with pytest.raises(StoreError, match=r"d/a \(something else is in its way\)"):
        await chat.do(chat.undo())
    assert [(project / name).read_text() for name in ("d", "z")] == ["mine", "z"]


@pytest.mark.parametrize("by_user", [False, True])
async def test_an_ignored_file_is_covered_once_git_tracks_it(start, server, project, git, write, by_user):
    write(project / ".gitignore", "*.log")
    write(project / "k.log", "first")
    server.script(sh("touch a"), "ok", *([] if by_user else [sh("git add -f k.log")]), sh("echo second > k.log"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("one")
    if by_user:
        git("add", "-f", "k.log")
    await chat.ask("two")
    await chat.do(chat.undo())
    assert (project / "k.log").read_text() == "first"


async def test_an_edit_to_a_file_with_two_names_is_undone_under_both(start, server, project, write):
    (project / "g").hardlink_to(write(project / "f", "old"))
    server.script(call("edit_file", path="f", old="old", new="new"), "ok")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    await chat.do(chat.undo())
    assert ((project / "g").read_text(), (project / "g").samefile(project / "f")) == ("old", True)
