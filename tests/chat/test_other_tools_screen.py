from click.testing import CliRunner

from bandstand.app.cli import bandstand
from support.driving import until


async def test_a_command_of_the_users_replaces_only_the_built_in_prompts(chat, server, project, write):
    for name in ("review", "approvals"):
        write(project / f".claude/commands/{name}.md", f"Their {name}")
    async with chat() as user:
        await user.sees("From Claude Code: 2 commands")
        await user.send("/approvals")
        await user.dialog("Approvals")
        await user.press("escape")
        await user.back_in_chat()
        for number, (typed, name) in enumerate((("/review now", "review"), ("/own:approvals now", "approvals")), 1):
            await user.send(typed)
            await until(lambda number=number: len(server.requests) == number)
            await user.idle()
            assert f"Their {name}" in server.requests[-1].last


async def test_rules_are_shown_before_they_are_imported(chat, project, write):
    write(project / ".claude/settings.json", {"permissions": {"allow": ["Bash(npm test:*)", "Bash(make:*)"]}})
    async with chat() as user:
        await user.send("/approvals")
        await user.dialog("Approvals")
        await user.type("import")
        await user.press("enter")
        await user.dialog("Import rules")
        await user.press("ctrl+d")
        await user.sees("Import 2 rules?", "run npm test …", "run make …")
        await user.press("y")
        await user.dialog("Approvals")
        await user.sees("run npm test …", "this project")
        assert "not in force" not in user.text()


def test_doctor_gives_each_source_and_does_not_fail_for_another_tools_file(server, project, write):
    for name in ("a", "b"):
        write(project / f".claude/agents/{name}.md", "---\ndescription: Good\n---\nP")
    write(project / ".claude/agents/odd.md", "---\ntools: Read, Teleport\n---\nP")
    write(project / ".codex/agents/bad.toml", "name = ")
    result = CliRunner().invoke(bandstand, ["doctor"])
    said = " ".join(result.output.split())
    assert result.exit_code == 0
    assert all(
        text in said for text in (".claude/agents (Claude Code). They are: a, b", '"Teleport" is no tool', "the TOML")
    )
