"""The file and search tools, as models use them."""

import base64
import json
import random
import re
import shutil

import pytest

from support.driving import until
from support.samples import route
from support.server import call, sh, spawn


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


async def test_edits_land_in_order_and_whole_or_not_at_all(use, project):
    (project / "f").write_text("a\nb\n")
    failed, landed, both = await use(
        call("edit_file", path="f", edits=[{"old": "b", "new": "lost"}, {"old": "z", "new": "y"}]),
        call("edit_file", path="f", edits=[{"old": "a", "new": "c c"}, {"old": "c", "new": "d", "replace_all": True}]),
        call("edit_file", path="f", old="b", new="x", edits=[{"old": "d d", "new": "y"}]),
    )
    assert failed.startswith("Edit 2 of 2 failed, so none was made.")
    assert landed == "Changed f (+1 −1)."
    assert "either" in both
    assert (project / "f").read_text() == "d d\nb\n"


@pytest.mark.parametrize("reading", [call("read_file", path="f"), sh("cat f")])
async def test_a_stale_copy_is_not_written_over_another_agents_work(start, server, project, reading):
    (project / "f").write_text("a\nb\n")
    stale = call("write_file", path="f", content="a\nB\n")
    steps = [reading, call("spawn_subagent", task="edit"), call("wait_subagents")]
    # Neither an edit nor a command of its own shows it what the other agent did.
    steps += [stale, edit("f", "b", "c"), sh("echo d >> f"), stale]
    steps += [call("read_file", path="f"), call("write_file", path="f", content="A\nB\n"), "done"]
    server.respond = lambda request: ([edit("f", "a", "A"), "done"] if request.is_child else steps)[request.step]
    assert (await (await start(attended=False, approval_policy="high-risk")).ask("go")).ok
    *_, first, edited, _, second, read, written = server.requests[-1].results
    assert ["Read it again" in result for result in (first, edited, second, written)] == [True, False, True, False]
    assert read == "1\tA\n2\tc\n3\td"
    assert (project / "f").read_text() == "A\nB\n"


async def test_a_stale_copy_stays_stale_until_the_model_has_been_shown_all_of_the_file(start, server, project):
    (project / "f").write_text("a\nb\nc\n")
    read, write = call("read_file", path="f"), call("write_file", path="f", content="new")
    first, rest = call("read_file", path="f", limit=1), call("read_file", path="f", offset=2)
    chat = await start(approval_policy="high-risk")
    server.script(read, "done")
    await chat.ask("look")
    cases = [([first, write], False), ([[read, write]], False), ([first, rest, write], True)]
    cases.append(([rest, first, write], True))
    for number, (steps, lands) in enumerate(cases):
        (project / "f").write_text(f"a\nb\nmine {number}\n")
        server.script(*steps, "done")
        await chat.ask("write")
        assert ((project / "f").read_text() == "new") == lands


async def test_a_search_that_finds_nothing_through_a_slip_says_which(use, project):
    (project / "a.py").write_text("foo\n")
    escaped, commas, as_path = await use(
        call("grep", pattern="foo\\|bar"),
        call("grep", pattern="foo", glob="*.py,*.txt"),
        call("grep", pattern="foo", path="*.py"),
    )
    assert "a|b" in escaped and "*.{py,txt}" in commas
    assert as_path == "a.py:1:foo"


async def test_an_agents_own_changes_never_make_its_copy_stale_but_the_users_do(start, server, project):
    own = [call("write_file", path="f", content="1"), edit("f", "1", "2"), sh("echo 3 > f")]
    server.script([*own, call("write_file", path="f", content="4")], "done")
    chat = await start(approval_policy="high-risk")
    await chat.ask("go")
    assert (project / "f").read_text() == "4"
    (project / "f").write_text("mine")
    server.script(call("write_file", path="f", content="5"), "done")
    await chat.ask("again")
    assert "Read it again" in server.requests[-1].last
    assert (project / "f").read_text() == "mine"


@pytest.mark.parametrize(("second", "outcomes"), [("b", {"X\nY\n"}), ("a", {"X\nb\n", "Y\nb\n"})])
async def test_two_edits_that_wait_together_both_land_unless_they_collide(start, server, project, second, outcomes):
    (project / "f").write_text("a\nb\n")
    edits = {"x": edit("f", "a", "X"), "y": edit("f", second, "Y")}

    def respond(request):
        if request.is_child:
            return request.last if request.step else edits[request.task[0]]
        return "done" if request.step else [call("spawn_subagent", task=task) for task in edits]

    server.respond = respond
    chat = await start()
    await chat.say("go")
    await until(lambda: len(chat.view.requests) == 2)
    for _ in edits:
        await chat.reply()
    await chat.idle()
    assert (project / "f").read_text() in outcomes
    refused = [each for each in server.requests if each.is_child and "nothing was written" in each.last]
    assert len(refused) == (second == "a")


async def test_an_edit_that_breaks_the_syntax_says_where(use, project, write):
    cases = {
        "a.py": ("a = 1\nb = [2]\n", "]", "", "Python 3"),
        "a.json": ('{"a": 1,\n"b": 2}\n', ": 2", " 2", "JSON"),
        "commented.json": ('// note\n{"b": 2}\n', ": 2", " 2", "JSON"),
        "a.toml": ('a = 1\nb = "2"\n', '2"', "2", "TOML"),
        "a.yml": ("a: !Ref 1\nb: 2\n", "2", "2: 3", "YAML"),
        "template.yml": ("{{- if a }}\n{{ end }}: [\n", "end", "else", ""),
        "tsconfig.json": ('{"a": 1}', "1", "1 /* why */,", ""),
        "fine.py": ("a = 1\n", "1", "'one'", ""),
    }
    for name, (text, *_) in cases.items():
        write(project / name, text)
    results = await use(*(edit(name, old, new) for name, (_, old, new, _) in cases.items()))
    for result, (*_, language) in zip(results, cases.values(), strict=True):
        assert result.startswith("Changed")
        assert (
            re.search(f"not valid {language}.*at line 2: .*\n2\t", result, re.DOTALL)
            if language
            else "\n" not in result
        )


async def test_the_one_name_that_looks_the_same_is_used(use, project, write):
    shot, menu = "Shot 9.41\u202fAM.txt", "cafe\u0301/menu.txt"
    for name in (shot, menu, "a\xa0b", "a\u202fb", "src/deep/orders.py"):
        write(project / name, "old")
    read, _, _, several, twin, moved, typo = await use(
        call("read_file", path="Shot 9.41 AM.txt"),
        call("write_file", path="café/menu.txt", content="new"),
        call("write_file", path="café/more.txt", content="new"),
        call("read_file", path="a b"),
        call("write_file", path="a b", content="new"),
        call("read_file", path="src/orders.py"),
        edit("src/deep/order.py", "old", "new"),
    )
    assert read == "1\told\n[The file's exact name is Shot 9.41\\u202fAM.txt]"
    assert [(project / name).read_text() for name in (menu, "cafe\u0301/more.txt")] == ["new", "new"]
    assert len(list(project.iterdir())) == 5
    assert all("a\\xa0b" in result and "a\\u202fb" in result for result in (several, twin))
    assert all("Did you mean src/deep/orders.py?" in result for result in (moved, typo))


async def test_the_gate_judges_the_look_alike(use, project, tmp_path):
    (tmp_path / "outside").write_text("private")
    (project / "a\u202fb").symlink_to(tmp_path / "outside")
    assert "outside the workspace" in await use(call("read_file", path="a b"), approval_policy="low-risk")


async def test_brackets_in_a_glob_may_be_a_name(use, project, write):
    for name in ("routes/[sku]/page.ts", "routes/s/page.ts", "routes/[[...rest]]/[id].js"):
        write(project / name, "x")
    globs = ["routes/[sku]/*.ts", "routes/[rs]/*.ts", "**/[[...rest]]/[id].[jt]s", f"{project}/routes/[sku]/*.ts"]
    results = await use(*(call("find", pattern=glob) for glob in globs), call("grep", pattern="x", glob=globs[0]))
    named = "routes/[sku]/page.ts"
    assert results == [named, "routes/s/page.ts", "routes/[[...rest]]/[id].js", named, f"{named}:1:x"]


@pytest.mark.parametrize("repository", [True, False])
async def test_a_search_aimed_at_ignored_files_finds_them_or_says_so(use, project, write, request, repository):
    if repository:
        request.getfixturevalue("git")
    files = {".gitignore": "dist/*\nnode_modules\n*.log\n", ".venv/.gitignore": "*\n", "dist/.gitkeep": ""}
    ignored = [".venv/lib/a.py", "dist/b.js", "node_modules/c/d.js"]
    for name, text in (files | dict.fromkeys([*ignored, "src/e.py", "src/f.log", "dist/.env"], "needle")).items():
        write(project / name, text)
    venv, dist, package, log, everywhere = await use(
        call("grep", pattern="needle", path=".venv"),
        call("grep", pattern="needle", glob="dist/**"),
        call("find", pattern="node_modules/c/*.js"),
        call("grep", pattern="needle", glob="*.log"),
        call("grep", pattern="needle"),
    )
    assert [re.split("[:\n]", result)[0] for result in (venv, dist, package)] == ignored
    assert "likely secrets: dist/.env" in dist
    assert "1 ignored file, such as src/f.log" in log
    assert everywhere == "src/e.py:1:needle"


async def test_a_glob_leads_outside_only_through_the_gate(use, project, tmp_path, write):
    write(tmp_path / "outside/a.txt", "private")
    (project / "link").symlink_to(tmp_path / "outside")
    globs = ["link/*", f"{tmp_path}/outside/*", "../outside/*"]
    results = await use(*(call("grep", pattern="private", glob=glob) for glob in globs), approval_policy="low-risk")
    assert not [result for result in results if "a.txt" in result]
    assert "Declined" in results[1]


@pytest.mark.parametrize("ripgrep", [True, False])
async def test_greps_options_long_lines_and_bad_patterns(use, project, monkeypatch, ripgrep):
    which = shutil.which
    if ripgrep and not which("rg"):
        pytest.skip("ripgrep is not installed")
    monkeypatch.setattr(shutil, "which", lambda name: which(name) if ripgrep or name != "rg" else None)
    (project / "a").write_bytes(b"Foo(1)\r\n2\r\n3\r\n4\r\n\xe9\r\nfoo(6)\r\nfoo(7)")
    (project / "b").write_text("é" * 100_000 + "needle" + "y" * 2000 + "\nfoo(\n")
    around, names, late, bad = await use(
        call("grep", pattern="foo(", literal=True, ignore_case=True, context=1, path="a"),
        call("grep", pattern="foo", files_only=True),
        call("grep", pattern="ne+dle"),
        call("grep", pattern="foo("),
    )
    assert around == "a:1:Foo(1)\na-2-2\n--\na-5-\\xe9\na:6:foo(6)\na:7:foo(7)"
    assert names == "a\nb"
    assert late == f"b:1:…{'é' * 120}needle{'y' * 274}…"
    assert "literal=true" in bad
    assert len(bad) < 200
    assert "~" not in bad


async def test_base64_is_folded_can_be_fetched_and_is_never_written_back_folded(start, server, project):
    data = base64.b64encode(random.Random(1).randbytes(45_000)).decode()
    notebook = json.dumps({"image/png": data, "source": "plot()", "dna": "ACGT" * 300}, indent=1)
    (project / "n.ipynb").write_text(notebook)

    def respond(request):
        if request.step != 1:
            return "done" if request.step else [call("read_file", path="n.ipynb"), sh("base64 n.ipynb")]
        result_id, offset = re.search(r'id="(\w+)", offset=(\d+)', request.results[0]).groups()
        copied = re.sub(r"(?m)^\d+\t", "", request.results[0])
        fetch = call("retrieve_tool_result", id=result_id, offset=int(offset))
        return [fetch, call("write_file", path="n.ipynb", content=copied)]

    server.respond = respond
    await (await start(approval_policy="high-risk")).ask("go")
    read, wrapped, fetched, refused = server.requests[-1].results
    assert "characters of base64 folded" in read
    assert '3\t "source": "plot()"' in read
    assert "ACGT" * 300 in read
    assert len(read) < 1500
    assert len(wrapped) < 400
    assert fetched.startswith(data[:20_000])
    assert "Nothing was written" in refused
    assert (project / "n.ipynb").read_text() == notebook


async def test_base64_in_a_page_is_folded(use, server):
    data = base64.b64encode(random.Random(1).randbytes(13_500)).decode()
    route(server, "/page", f"<p>Before</p><pre>data:image/png;base64,{data}</pre><p>After</p>", "text/html")
    page = await use(call("web_fetch", url=f"{server.root}/page"))
    assert re.search("Before.*characters of base64 folded.*After", page, re.DOTALL)
    assert len(page) < 600


async def test_the_tools_stay_in_a_private_copy(start, server, project, write):
    files = {"a.py": "a = 1\n", "x\u202fy": "old\n", "gone": "", ".gitignore": ".venv\n", ".venv/lib/b.py": "needle\n"}
    for name, text in files.items():
        write(project / name, text)
    patch = f"*** Begin Patch\n*** Update File: {project}/a.py\n-a = 2\n+a = 3\n*** Delete File: gone\n*** End Patch"
    calls = [
        call("read_file", path=f"{project}/a.py"),
        call("write_file", path="a.py", content="a = 2\n"),
        call("apply_patch", patch=patch),
        edit(f"{project}/x y", "old", "new"),
        call("grep", pattern="a = 3|new", glob=f"{project}/*"),
        call("grep", pattern="needle", glob=".venv/**/*.py"),
    ]

    def respond(request):
        return "done" if request.step else calls if request.is_child else spawn("work", isolation="worktree")

    server.respond = respond
    await (await start(attended=False, approval_policy="high-risk")).ask("go")
    *_, patched, _, changed, borrowed = [request for request in server.requests if request.is_child][-1].results
    assert patched == "Changed a.py (+1 −1).\nDeleted gone (+0 −0)."
    assert changed == "a.py:1:a = 3\nx\u202fy:1:new"
    assert borrowed.startswith(".venv/lib/b.py:1:needle")
    assert {name: (project / name).read_text() for name in files} == files
