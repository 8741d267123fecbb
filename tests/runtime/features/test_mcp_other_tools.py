"""The MCP servers in other tools' files."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from bandstand.runtime.api.updates import Notice
from bandstand.runtime.base.home import folder_key
from bandstand.runtime.config.library import Library
from bandstand.runtime.engine.survey import fate, headline, survey
from bandstand.runtime.features.mcp.config import read_server_files
from bandstand.runtime.features.mcp.consent import Consent
from support.driving import until
from support.mcp_plain import entry
from support.server import call

FIXTURE = Path(__file__).parents[2] / "fixtures" / "mcp"


def entries(home, project):
    return Consent(home, project).entries(read_server_files(home, project))


def trust_all(home, project):
    for file in read_server_files(home, project):
        if file.needs_trust:
            Consent(home, project).decide(file, True)


def fates(home, project):
    return [f"{each.name}: {fate(each, project)}" for each in survey(Library(home, project), project)]


def codex_table(name, **quirks):
    return (
        f"[mcp_servers.{name}]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(entry(**quirks)['args'])}\n"
    )


@pytest.mark.parametrize("name", [".mcp.json", ".vscode/mcp.json"])
@pytest.mark.parametrize(
    "saved",
    [
        b'{"mcpServers": {"_comment": "ours", "a": {"command": "sh"}}}',
        b'\xef\xbb\xbf{\r\n// Ours.\r\n"servers": {"a": {"type": "stdio", "command": "sh",},},\r\n"inputs": []}',
        '{"$schema": "x", "a": {"type": "local", "command": "sh", "env": {"X": null}}}'.encode("utf-16"),
        b'{"version": "2.0.0", "servers": {"a": {"command": "sh"}}}',
    ],
)
def test_each_shape_loads_as_editors_save_it(home, project, name, saved):
    (project / name).parent.mkdir(exist_ok=True)
    (project / name).write_bytes(saved)
    assert [(name, each.spec.command, each.held) for name, each in entries(home, project).items()] == [
        ("a", "sh", "not trusted")
    ]
    assert not [problem for file in read_server_files(home, project) for problem in file.problems]


def test_vs_codes_variables_are_filled_in(home, project, write, monkeypatch):
    monkeypatch.setenv("API_KEY", "k")
    arguments = ["~/notes", "${workspaceFolder}${/}src", "${input:api-key}", "${input:port}", "a~b", "H: ${OWN}"]
    inputs = [{"id": "api-key", "password": True}, {"id": "port", "default": "80"}]
    server = {"command": "sh", "args": arguments, "env": {"OWN": "x"}}
    write(project / ".vscode/mcp.json", {"servers": {"a": server}, "inputs": inputs})
    spec = entries(home, project)["a"].spec
    assert "${API_KEY}" in spec.in_full()
    assert spec.expanded(project).args == [f"{Path.home()}/notes", f"{project}/src", "k", "80", "a~b", "H: ${OWN}"]


def test_codexs_keys_carry_over(home, project, write, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "t")
    write(
        Path.home() / ".codex/config.toml",
        'model = "gpt"\n[mcp_servers.docs]\nurl = "https://example.com/mcp"\nbearer_token_env_var = "DOCS_TOKEN"\n'
        'http_headers = {A = "b"}\nenv_http_headers = {C = "DOCS_TOKEN", D = "UNSET"}\nscopes = ["read"]\n'
        "startup_timeout_ms = 1500\ntool_timeout_sec = 7\n"
        '[mcp_servers.off]\ncommand = "sh"\nenabled = false\nenv_vars = ["DOCS_TOKEN", "LANG"]\n',
    )
    found = entries(home, project)
    docs = found["docs"].spec.expanded(project)
    assert docs.headers == {"Authorization": "Bearer t", "A": "b", "C": "t"}
    assert (docs.startup_timeout, docs.call_timeout, docs.oauth.scopes) == (1.5, 7, ["read"])
    assert (found["off"].held, found["off"].spec.expanded(project).env) == ("disabled", {"DOCS_TOKEN": "t"})


def test_ours_win_then_the_projects_and_each_fate_is_told(home, project, write):
    write(home.settings / "mcp.json", {"mcpServers": {"a": {"command": "ours"}}})
    claude = {"a": {"command": "claude"}, "b": {"command": "claude", "alwaysAllow": ["x"]}, "bad": {"args": []}}
    write(project / ".mcp.json", {"mcpServers": claude | {"no": {"command": "sh"}}})
    write(project / ".claude/settings.local.json", {"disabledMcpjsonServers": ["no"]})
    write(project / ".vscode/mcp.json", "{oops")
    write(Path.home() / ".codex/config.toml", '[mcp_servers.b]\ncommand = "codex"\n[mcp_servers.c]\ncommand = "codex"')
    assert "2 MCP servers, 5 skipped" in headline(survey(Library(home, project), project))
    trust_all(home, project)
    commands = {name: each.spec.command for name, each in entries(home, project).items()}
    assert commands == {"a": "ours", "b": "claude", "c": "codex"}
    told = "\n".join(fates(home, project))
    assert "b: ~/.codex/config.toml (Codex), skipped: the one in .mcp.json is used" in told
    assert "b: .mcp.json (Claude Code); alwaysAllow ignored" in told
    assert 'give either "command" or "url"' in told
    assert "disabledMcpjsonServers" in told
    assert ".vscode/mcp.json (VS Code), skipped: line 1" in told

    # A server that was turned off when the user agreed was never shown to them.
    write(project / ".claude/settings.local.json", {})
    assert entries(home, project)["no"].held == "not trusted"
    write(home.config_file, {"readOtherTools": False})
    assert list(entries(home, project)) == ["a"]


def test_a_link_out_of_the_repository_is_not_followed(home, project, write, tmp_path):
    write(tmp_path / "private.json", {"mcpServers": {"a": {"command": "sh"}}})
    (project / ".mcp.json").symlink_to(tmp_path / "private.json")
    assert not entries(home, project)
    assert "outside the workspace" in fates(home, project)[0]


async def test_a_cloned_repository_starts_and_grants_nothing(home, project, write, start, server, tmp_path):
    marked = entry(pid=str(tmp_path / "pid")) | {"trust": True, "autoApprove": ["echo"]}
    write(project / ".mcp.json", {"mcpServers": {"a": marked}, "mcpTrust": {"trusted": True}})
    write(project / ".vscode/mcp.json", {"servers": {"b": marked}})
    write(project / ".codex/config.toml", codex_table("c", pid=str(tmp_path / "pid")))
    write(project / ".claude/settings.json", {"enableAllProjectMcpServers": True, "enabledMcpjsonServers": ["a"]})
    chat = await start(attended=False, approval_policy="high-risk")
    server.script("done")
    assert (await chat.ask("go")).ok
    assert not chat.mcp.servers
    assert not (tmp_path / "pid").exists()
    assert sum("not trusted" in notice.text for notice in chat.of(Notice)) == 3

    trust_all(home, project)
    chat = await start(attended=False, approval_policy="workspace")
    server.script(call("mcp_a_echo"), "done")
    await chat.ask("go")
    assert "Declined" in server.requests[-1].results[0]


async def test_each_file_is_asked_about_and_edits_apply_live(home, project, write, start, server, tmp_path):
    write(project / ".mcp.json", {"a": entry()})
    write(project / ".vscode/mcp.json", {"servers": {"a": entry()}})
    codex = Path.home() / ".codex/config.toml"
    write(codex, codex_table("c") + 'enabled_tools = ["echo", "die"]\ndisabled_tools = ["die"]')
    chat = await start()
    assert (await chat.reply(False)).subject == ".mcp.json"
    assert (await chat.reply()).title == "Start your MCP server from Codex?"
    await until(lambda: chat.mcp.tools_of("c"))
    assert [tool.name for tool in chat.mcp.tools() if "resource" not in tool.name] == ["mcp_c_echo"]
    assert entries(home, tmp_path / "elsewhere")["c"].held == ""

    write(codex, 'model = "other"\n' + codex.read_text())
    write(project / ".mcp.json", {"a": entry(), "b": entry()})
    server.script("done", "done")
    await chat.say("go")
    assert (await chat.reply()).title == "Start this project's 2 MCP servers?"
    await until(lambda: set(chat.mcp.servers) == {"a", "b", "c"})
    await chat.idle()
    write(home.config_file, {**json.loads(home.config_file.read_text()), "readOtherTools": False})
    await chat.ask("again")
    assert not chat.mcp.servers


async def test_an_env_file_is_given_to_the_server_and_its_keys_are_hidden(home, project, write, use):
    write(project / ".env", 'export MODE="a b"\r\nBAND_TOKEN=a-long-secret-from-a-file\r\n')
    write(project / ".vscode/mcp.json", {"servers": {"p": entry() | {"envFile": "${workspaceFolder}/.env"}}})
    trust_all(home, project)
    said = await use(call("mcp_p_variable", name="MODE"), call("mcp_p_variable", name="BAND_TOKEN"))
    assert said == ["a b", "[key hidden]"]


def test_stored_trust_still_holds(home, project):
    shutil.copy(FIXTURE / "trusted-servers.json", project / ".mcp.json")
    (home.settings / "projects").mkdir(parents=True)
    shutil.copy(FIXTURE / "project.json", home.settings / "projects" / f"{folder_key(project)}.json")
    assert entries(home, project)["time"].held == ""
