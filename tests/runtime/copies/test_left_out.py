"""What a child makes that git ignores is named, is kept, and does not make the check pass."""

from pathlib import Path

import pytest

from bandstand.runtime.api.commands.review import Merge, ReadReview
from bandstand.runtime.api.unmerged import not_merged
from bandstand.runtime.workspace import left_out
from bandstand.runtime.workspace.confining.bubblewrap import has_overlays
from bandstand.runtime.workspace.sandbox import why_no_sandbox
from support.copies import merge, put
from support.sandboxing import needs_sandbox
from support.script import sh


def kept(crew, name):
    folder = Path(crew.record(name)["left_out"]["kept_in"])
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


async def test_source_moved_into_an_ignored_folder_fails_the_check_and_is_named_and_kept(crew, repo, project, write):
    write(project / "src/util/b.txt", "b\n")
    repo("add", "-A")
    repo("commit", "-qm", "source")
    (project / ".gitignore").write_text("lib/\nnode_modules/\n*.log\n")
    await crew.open(check="cat node_modules/x && cat src/*/b.txt")
    moving = sh("mv src/util src/lib; mkdir node_modules; echo x > node_modules/x")
    await crew.child("one", moving, put("written.log", "lands"))
    named = (await crew.do(ReadReview("one"))).not_merged
    assert named.startswith("Ignored by git, so not merged: src/lib/b.txt (kept in ")
    assert named.endswith("What it installed or built in node_modules is not merged.")
    outcome = await crew.do(Merge("one"))
    assert (outcome.result, outcome.checked["failed_before"]) == ("check failed", False)
    await crew.chat.idle()
    assert "the check may lack them: src/lib/b.txt" in crew.heard("one")
    assert named in (await crew.do(Merge("one", overrule_check=True))).text
    assert not crew.folder("one").exists()
    assert kept(crew, "one") == {"src/lib/b.txt": "b\n"}


@pytest.mark.parametrize("is_mounted", [False, True])
async def test_ignored_files_that_are_all_a_child_made_are_named_and_kept(
    crew, repo, project, write, tmp_path, is_mounted
):
    if is_mounted:
        if why_no_sandbox() or not has_overlays(tmp_path):
            pytest.skip("ignored folders cannot be written here")
        write(project / "deps/old", "old\n")
    write(project / "untouched.log", "old\n")
    await crew.child("one", sh("mkdir -p deps; echo report > deps/report.html; echo found > results.log"))
    named = "Ignored by git, so not merged: deps/report.html, results.log (kept in "
    assert named in crew.results("lead")[-1] and named in crew.chat.notices()
    assert named in await crew.lead(merge("one"))
    assert not crew.folder("one").exists()
    assert kept(crew, "one") == {"deps/report.html": "report\n", "results.log": "found\n"}


async def test_caches_go_unnamed_and_a_large_build_is_named_but_not_kept(crew, repo, project, home, monkeypatch):
    monkeypatch.setattr(left_out, "MAX_KEPT_FILES", 2)
    (project / ".gitignore").write_text("deps/\n__pycache__/\n.cache/\n*.pyc\n")
    caches = "mkdir -p src/__pycache__ .cache; touch src/__pycache__/a .cache/b c.pyc"
    await crew.child("one", sh(f"{caches}; mkdir deps; touch deps/1 deps/2 deps/3 c.txt"))
    assert await crew.lead(merge("one")) == "Merged 1 file from one. What it installed or built in deps is not merged."
    assert not list(home.conversations.glob("*/ignored"))


@needs_sandbox
async def test_a_build_may_replace_its_output_and_is_told_why_it_cannot_remove_a_mount(crew, repo, project, write):
    (project / ".gitignore").write_text("deps/\ndist/\n/program\n")
    write(project / "deps/old", "old")
    write(project / "dist/old.js", "old")
    write(project / "program", "x" * 2_000_000).chmod(0o755)
    build = "rm -r dist program && mkdir dist && touch dist/new.js program"
    await crew.open(check=build, approval_policy="workspace")
    had, built, refused = await crew.child("one", sh("cat dist/old.js"), sh(f"{build} c.txt"), sh("rm -r deps"))
    assert (had, built) == ("old", "(no output)")
    assert "ignored folders and large ignored files are mounted" in refused
    assert (await crew.lead(merge("one"))).startswith("Merged 1 file from one. The check passed.")
    assert [path.name for path in (project / "dist").iterdir()] == ["old.js"]


async def test_what_was_stored_of_ignored_files_and_background_commands_opens(crew, project, home, write):
    """Never regenerate the fixture."""
    for log in (Path(__file__).parents[2] / "fixtures" / "left-out").iterdir():
        write(home.conversations / "stored" / log.name, log.read_text().replace("PROJECT", str(project)))
    chat = await crew.open(id="stored")
    assert not_merged(crew.record("one")).startswith("Ignored by git, so not merged: results.log (kept in ")
    assert list(crew.record("one")["unmergeable"]) == ["logo.png"]
    assert (await chat.do(chat.preview_undo())).background == ["make watch; sleep 60"]
