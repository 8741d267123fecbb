import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.features.notes.service import check_exposure
from bandstand.runtime.features.notes.shared import notes_file, read_shared_notes, write_shared_note
from support.samples import route
from support.server import call
from support.terminal import BANDSTAND

FIXTURE = Path(__file__).parents[2] / "fixtures" / "v1" / "notes.sqlite3"
TOKEN = "a-token-for-this-test"


def notes(*arguments, stdin=b""):
    done = subprocess.run([BANDSTAND, "notes", *arguments], input=stdin, capture_output=True, check=False)
    assert b"Traceback" not in done.stderr
    return done.returncode, (done.stdout + done.stderr).decode()


@contextmanager
def serving(folder, **variables):
    """`bandstand notes serve`, with a data folder of its own."""
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": os.environ.get("PYTHONPATH", ""), "HOME": str(folder)}
    environment |= {"BANDSTAND_HOME": str(folder), **variables}
    command = [BANDSTAND, "notes", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().partition("NOTES_DB_URL=")[2].strip()
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service")) as url:
        assert url.startswith("http://127.0.0.1:")
        yield url


@pytest.fixture(params=["file", "service"])
def collection(request, home, monkeypatch):
    """An empty collection, in each store."""
    if request.param == "service":
        monkeypatch.setenv("NOTES_DB_URL", request.getfixturevalue("service"))
    yield request.node.name
    assert request.param == "file" or not notes_file(home).path.exists()


@pytest.fixture
def noter(home, write, configure):
    write(home.settings / "agents" / "noter.json", {"id": "noter", "config": {"tools": ["read_notes", "write_note"]}})
    configure(agent="noter")


def titles(found):
    return [note["title"] for note in found]


def test_notes_keep_their_text_order_tags_and_collection(collection):
    assert read_shared_notes(collection) == []
    odd = "'); DROP TABLE notes; -- 🎺 \0 \u2028\r\n"
    first = write_shared_note(title="one", body=odd + "\ud800", extra_tags=["agent:worker"], collection=collection)
    write_shared_note("two", "", "a&b %", collection)
    write_shared_note("elsewhere", "", collection=f"{collection} 2")
    assert (first["body"], first["tags"]) == (odd + "\ufffd", ["shared", "agent:worker"])
    assert read_shared_notes(collection, tag="agent:worker") == [first]
    assert titles(read_shared_notes(collection=collection)) == ["one", "two"]
    assert titles(read_shared_notes(collection, limit=1) + read_shared_notes(collection, tag="a&b %")) == ["two"] * 2
    assert read_shared_notes(collection, tag="agent") == []


def test_the_longest_notes_arrive_whole_over_several_pages(collection):
    for number in range(7):
        write_shared_note(str(number), "é" * 500_000, collection=collection)
    found = read_shared_notes(collection)
    assert [(note["title"], len(note["body"])) for note in found] == [(str(n), 500_000) for n in range(7)]


WRITER = """
import sys
from bandstand.runtime.features.notes.shared import write_shared_note
print(flush=True)
sys.stdin.read()
for number in range(200):
    write_shared_note(f"{sys.argv[1]} {number}", "body", collection=sys.argv[2])
"""


def test_eight_processes_writing_200_notes_each_lose_none(collection):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(n), collection], **pipes) for n in range(8)]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:  # All start together, so they also race to create the file.
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 8
    found = read_shared_notes(collection)
    assert len({note["id"] for note in found}) == len(found) == 1600
    for writer in range(8):
        own = [title for title in titles(found) if title.startswith(f"{writer} ")]
        assert own == [f"{writer} {number}" for number in range(200)]


def test_threads_share_a_new_file_that_only_its_owner_can_read(home):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: write_shared_note(str(number), ""), range(40)))
    assert sorted(map(int, titles(read_shared_notes("jazz-dev")))) == list(range(40))
    assert notes_file(home).path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((" ", "body"), "title cannot be empty"),
        (("title", None), "body must be text"),
        (("title", "x" * 500_001), "limit of 500,000"),
        (("title", "", [str(n) for n in range(51)]), "at most 50"),
        (("title", "", [1]), "tag must be text"),
        (("title", "", None, ""), "collection cannot be empty"),
    ],
    ids=range(6),
)
def test_a_bad_note_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(StoreError, match=cause):
        write_shared_note(*arguments)
    assert read_shared_notes() == []


def test_a_version_1_file_opens_and_takes_more(home, write):
    path = write(notes_file(home).path, b"")
    shutil.copyfile(FIXTURE, path)
    assert [(note["id"], note["title"], note["body"], note["tags"]) for note in read_shared_notes()] == [
        (1, "Release", "Ships on Friday 🎺\nSecond line", ["shared", "agent:planner"]),
        (2, "From a page", "", ["shared", "untrusted"]),
    ]
    assert write_shared_note("New", "", collection="shop")["id"] == 4
    assert titles(read_shared_notes("shop")) == ["Orders", "New"]


def test_a_newer_or_damaged_file_is_named_and_left_alone(home, write):
    path = write(notes_file(home).path, FIXTURE.read_bytes())
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    for content, cause in ((path.read_bytes(), "A newer Bandstand"), (b"not a database" * 99, "is damaged")):
        write(path, content)
        for action in (read_shared_notes, lambda: write_shared_note("title", "")):
            with pytest.raises(StoreError, match=cause):
                action()
        assert path.read_bytes() == content


def test_a_wrong_address_is_an_error_and_never_the_file(home, monkeypatch, dead_address, server):
    route(server, "/site/v1/notes", "<html>Welcome</html>", "text/html")
    route(server, "/moved/v1/notes", status=302, Location=f"{server.root}/site/v1/notes")
    causes = {
        dead_address: "Cannot reach the notes service",
        f"{server.root}/site": "is not a notes service",
        f"{server.root}/moved": "status 302",
        "notes": "not a web address",
    }
    for address, cause in causes.items():
        monkeypatch.setenv("NOTES_DB_URL", address)
        for action in (read_shared_notes, lambda: write_shared_note("title", "")):
            with pytest.raises(StoreError, match=cause):
                action()
    status, said = notes("add", "title", "body")
    assert (status, "NOTES_DB_URL" in said) == (1, True)
    assert not notes_file(home).path.exists()


@pytest.mark.parametrize("host", ["", "0.0.0.0", "::", "192.0.2.1", "notes.example"])
def test_any_address_but_loopback_needs_a_token(host):
    for token in (None, "short"):
        with pytest.raises(StoreError, match="set NOTES_DB_TOKEN"):
            check_exposure(host, token)
    check_exposure(host, TOKEN)


def test_a_service_with_a_token_serves_only_those_who_have_it(tmp_path, monkeypatch):
    with serving(tmp_path / "service", NOTES_DB_TOKEN=TOKEN) as url:
        monkeypatch.setenv("NOTES_DB_URL", url)
        for wrong in ("", TOKEN + "x"):
            monkeypatch.setenv("NOTES_DB_TOKEN", wrong)
            for action in (read_shared_notes, lambda: write_shared_note("refused", "")):
                with pytest.raises(StoreError, match="wants its token"):
                    action()
        monkeypatch.setenv("NOTES_DB_TOKEN", TOKEN)
        write_shared_note("kept", f"The token is {TOKEN}")
        assert [note["body"] for note in read_shared_notes()] == ["The token is [key hidden]"]


def test_the_api_is_as_documented(service):
    def ask(method, path, body=None, **headers):
        with closing(HTTPConnection(service.removeprefix("http://"))) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json", **headers})
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    note = json.dumps({"title": "t", "collection": "api"})
    (status, first), (_, second) = ask("POST", "/v1/notes", note), ask("POST", "/v1/notes", note)
    assert (status, set(first)) == (201, {"id", "title", "body", "tags", "collection", "created"})
    assert ask("GET", "/v1/notes?collection=api&limit=1")[1] == {"notes": [second], "more": True}
    assert ask("GET", f"/v1/notes?collection=api&before={second['id']}")[1] == {"notes": [first], "more": False}
    refusals = [
        (400, ask("POST", "/v1/notes", "{")),
        (400, ask("POST", "/v1/notes", '{"title": 1}')),
        (400, ask("GET", "/v1/notes?limit=201")),
        (403, ask("POST", "/v1/notes", note, Origin="http://page.test")),
        (403, ask("GET", "/v1/notes", Host="page.test")),
        (404, ask("GET", "/notes")),
        (405, ask("DELETE", "/v1/notes")),
        (413, ask("POST", "/v1/notes", **{"Content-Length": "8000001"})),
        (415, ask("POST", "/v1/notes", note, **{"Content-Type": "text/plain"})),
    ]
    assert [(status, list(said)) for _, (status, said) in refusals] == [(each, ["error"]) for each, _ in refusals]
    assert ask("GET", "/v1/collections")[1]["collections"]["api"] == 2


def test_serving_on_a_taken_port_names_the_remedy(service):
    status, said = notes("serve", "--port", service.rpartition(":")[2])
    assert (status, "choose another --host or --port" in said) == (1, True)


def test_the_command_adds_and_lists():
    assert "bandstand notes add" in notes("list")[1]
    assert notes("add", "Plan", "a \x1b[2J b", "--tag", "x") == (0, "Added note 1 to jazz-dev.\n")
    assert notes("add", "Piped", "--collection", "shop", stdin="é\n".encode("utf-16"))[0] == 0
    assert notes("list", "--tag", "x")[1].endswith("  x\n    Plan\n    a \\x1b[2J b\n")
    assert json.loads(notes("list", "--collection", "shop", "--json")[1])[0]["body"] == "é"
    assert "jazz-dev (1), shop (1)" in notes("list", "--collection", "shpo")[1]


async def test_the_tools_come_only_when_granted(use):
    assert 'You have no tool "read_notes"' in await use(call("read_notes"))


async def test_an_agent_reads_what_it_wrote_under_the_default_policy(use, noter, collection):
    write = call("write_note", title="Found", body="in a.py", tags=["bug"], collection=collection)
    saved, read = await use(write, call("read_notes", collection=collection, tag="bug"), approval_policy="low-risk")
    [note] = read_shared_notes(collection)
    assert (saved, note["tags"]) == (f"Saved as note {note['id']}.", ["shared", "bug", "agent:noter"])
    assert json.loads(read)["body"] == "in a.py"


async def test_an_agent_can_reach_every_note_of_a_large_collection(use, noter):
    for number in range(1, 36):
        write_shared_note(f"note {number}", "long " * 2000 + "end" if number > 30 else "short")
    reads = [call("read_notes", **given) for given in ({}, {"before": 6}, {"id": 35}, {"id": 99})]
    newest, older, one, missing = await use(*reads)
    assert newest.endswith("read on with before=6]")
    assert "read all of it with id=35" in newest
    assert titles(map(json.loads, older.split("\n"))) == [f"note {number}" for number in range(1, 6)]
    assert json.loads(one)["body"].endswith("long end")
    assert "has no note 99" in missing


async def test_an_unreachable_service_does_not_end_the_run(use, noter, monkeypatch, dead_address):
    monkeypatch.setenv("NOTES_DB_URL", dead_address)
    assert "Cannot reach the notes service" in await use(call("write_note", title="title"))
