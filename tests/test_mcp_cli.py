"""`bandstand mcp`, and what `doctor` and `run` say of servers."""

import json
import subprocess

import pytest
from click.testing import CliRunner

from bandstand.app.cli import bandstand
from bandstand.runtime.base.files import read_json_object
from support.driving import alive, pid_in, wait_until
from support.mcp_plain import entry
from support.server import call
from support.terminal import BANDSTAND


def cli(*arguments, status=0):
    result = CliRunner().invoke(bandstand, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_add_list_and_remove(home, dead_address):
    assert "no MCP servers" in cli("mcp", "list")
    cli("mcp", "add", "local", "-e", "MODE=a=b", "--", "sh", "-c", "true")
    added = cli("mcp", "add", "docs", f"{dead_address}/mcp?key=hush", "-H", "Authorization: Bearer ${DOCS_TOKEN}")
    assert "DOCS_TOKEN is not set" in added
    path = home.settings / "mcp.json"
    assert json.loads(path.read_text())["mcpServers"] == {
        "local": {"command": "sh", "args": ["-c", "true"], "env": {"MODE": "a=b"}},
        "docs": {"url": f"{dead_address}/mcp?key=hush", "headers": {"Authorization": "Bearer ${DOCS_TOKEN}"}},
    }
    assert path.stat().st_mode & 0o077 == 0
    listing = cli("mcp", "list")
    assert "sh -c true" in listing and f"{dead_address}/mcp" in listing and "hush" not in listing
    assert "remove it first" in cli("mcp", "add", "local", "sh", status=1)
    assert "local" in cli("mcp", "remove", "locl", status=1)
    cli("mcp", "remove", "local")
    assert list(json.loads(path.read_text())["mcpServers"]) == ["docs"]


@pytest.mark.parametrize(
    "arguments", [["a b", "sh"], ["a", "ftp://x"], ["a", "sh", "-H", "A: b"], ["a", "sh", "-e", "NOVALUE"], ["a"]]
)
def test_wrong_usage_writes_nothing(home, arguments):
    cli("mcp", "add", *arguments, status=2)
    assert not (home.settings / "mcp.json").exists()


def test_comments_are_kept_and_a_broken_file_is_left_alone(home, write):
    text = '\ufeff{\n"mcpServers": {\n// mine\n"a": {"command": "sh"},\n"b": {"command": "sh"}\n}}'
    path = write(home.settings / "mcp.json", text)
    cli("mcp", "add", "c", "sh")
    cli("mcp", "remove", "b")
    assert "// mine" in path.read_text()
    assert sorted(read_json_object(path)["mcpServers"]) == ["a", "c"]
    write(path, '{"mcpServers": {\n"a" 1}}')
    assert "line 2" in cli("mcp", "add", "d", "sh", status=1)
    assert path.read_text() == '{"mcpServers": {\n"a" 1}}'


def test_trust_is_kept_by_the_users_edits_and_lost_by_others(project, write):
    cli("mcp", "add", "--project", "own", "sh")
    assert "enabled" in cli("mcp", "list")
    write(project / ".agents" / "mcp.json", {"mcpServers": {"pulled": {"command": "sh", "args": ["\x1b[2J"]}}})
    cli("mcp", "add", "--project", "own", "sh")
    listing = cli("mcp", "list")
    assert listing.count("not trusted") == 2 and "\x1b" not in listing
    assert "--yes" in cli("mcp", "trust", status=2)
    assert "pulled" in cli("mcp", "trust", "--yes")
    assert "not trusted" not in cli("mcp", "list")
    cli("mcp", "trust", "--revoke")
    assert "not trusted" in cli("mcp", "list")


def test_doctor_names_what_keeps_a_server_from_starting(server, home, write):
    servers = {"good": {"command": "touch", "args": ["m"], "evn": {}}, "bad": {"command": "no-such-program"}}
    write(home.settings / "mcp.json", {"mcpServers": servers})
    report = " ".join(cli("doctor", status=1).split())
    assert '"no-such-program" was not found' in report and "touch m (not started)" in report and '"evn"' in report


def test_run_warns_of_an_untrusted_file_and_a_killed_run_leaves_no_server(server, home, project, write, tmp_path):
    plain = entry(pid=str(tmp_path / "pid"))
    lingering = ["-c", 'sleep 600 & echo $! > child; exec "$@"', "sh", plain["command"], *plain["args"]]
    write(home.settings / "mcp.json", {"mcpServers": {"p": {"command": "sh", "args": lingering}}})
    write(project / ".agents" / "mcp.json", {"mcpServers": {"cloned": {"command": "touch", "args": ["m"]}}})
    server.script(call("mcp_p_slow"))
    command = [BANDSTAND, "run", "go", "--approval-policy", "high-risk"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        try:
            wait_until(lambda: server.requests)
        finally:
            run.kill()
        wait_until(lambda: not alive(pid_in(tmp_path / "pid")) and not alive(pid_in(project / "child")))
        assert b"bandstand mcp trust" in run.stderr.read()
    assert not (project / "m").exists()


def test_other_tools_files_are_listed_trusted_one_by_one_and_never_written(project, write):
    claude = write(project / ".mcp.json", {"mcpServers": {"a": {"command": "sh"}, "bad": {}}})
    write(project / ".vscode/mcp.json", {"servers": {"b": {"command": "sh"}}})
    before = claude.read_bytes()
    assert "Skipped bad" in cli("mcp", "list")
    assert "In .mcp.json:\na\n  runs sh" in cli("mcp", "trust", ".mcp.json", "--yes")
    rows = [line.split()[:3] for line in cli("mcp", "list").splitlines()]
    assert ["a", "enabled", ".mcp.json"] in rows and ["b", "not", "trusted"] in rows
    assert "never written" in cli("mcp", "remove", "a", status=1)
    assert "no servers" in cli("mcp", "trust", "other.json", status=1)
    assert claude.read_bytes() == before
