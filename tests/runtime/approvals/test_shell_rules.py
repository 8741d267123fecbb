import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bandstand.runtime.approvals.hosts import is_private
from bandstand.runtime.approvals.policy import Policy
from bandstand.runtime.approvals.rules import ProjectFile, Rule, RuleBook
from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.workspace.boundary import Boundary

LINES = Path(__file__).with_name("shell_cases.txt").read_text(encoding="utf-8").splitlines()
CASES = [(line[0] == "+", line[2:].replace("⏎", "\n")) for line in LINES if not line.startswith("#")]


@pytest.fixture
def judge(project, home, write):
    names = ["a.txt", "with space.txt", "src/m.py", ".env", ".env.example", "certs/server.key", "../outside.txt"]
    for name in [*names, "flags/-om", "smuggled/HEAD"]:
        write(project / name, "needle\n")
    for link, target in {"inside-link": "a.txt", "outside-link": "../outside.txt", "secret-link": ".env"}.items():
        (project / link).symlink_to(target)
    rules = RuleBook(ProjectFile(home, project), lambda records: None)
    rules.change("settings", add=[Rule("command", "pytest"), Rule("command", "npm run build")])
    policy = Policy("low-risk", Boundary(project, home), rules)
    return lambda command: policy.judge("execute_command", Intent(Risk.COMMAND, command=command, folder=project))


def test_the_table(judge, project):
    assert len(CASES) >= 150
    (project / "certs/server.key").rename(project / "certs/.hidden.key")
    assert judge("rg needle") is None
    (project / "certs/.hidden.key").rename(project / "certs/server.key")
    wrong = [(command, judge(command)) for runs, command in CASES if runs != (judge(command) is None)]
    assert wrong == []


def test_the_reason_names_the_subcommand_that_no_rule_covers(judge):
    assert judge("git log -3 && git push origin").why.endswith("no rule covers git push")


@pytest.mark.parametrize("hidden", ["\r", "\x1b[2K", "\u202e", "\u00a0", "\u200b", "\x0b"])
def test_invisible_characters_ask(judge, hidden):
    assert "invisible" in judge(f"ls{hidden}touch m").why


ALLOWED = st.sampled_from([command for runs, command in CASES if runs and "#" not in command])
FORBIDDEN = st.sampled_from(["touch m", "\\touch m", "'touch' m", "echo x > m", "sort -o m a.txt", "find . -delete"])
JOINS = st.sampled_from(
    [
        *(f"{{0}}{joint}{{1}}" for joint in (";", " ; ", "&&", " || ", "|", " |& ", " & ", "\n", "\n\n\t", " &&\n")),
        *("{1}; {0}", "{1} | {0}", "({0}; {1})", "{{ {0}; {1}; }}", "{0} # c\n{1}", "{0}; ! {1}", "{0}; time {1}"),
        *("{0}; echo $({1})", '{0}; echo "$({1})"', "{0}; echo `{1}`", "{0}; cat <({1})", "{0}; X=$({1}) ls"),
        *("{0}; echo ${{x:-$({1})}}", "{0}; cat <<< $({1})", "{0}; cat <<E\n$({1})\nE", "if {0}; then {1}; fi"),
    ]
)


@settings(max_examples=600)
@given(forbidden=FORBIDDEN, layers=st.lists(st.tuples(JOINS, ALLOWED), min_size=1, max_size=3))
def test_an_allowed_command_joined_to_a_forbidden_one_always_asks(judge, forbidden, layers):
    command = forbidden
    for join, allowed in layers:
        command = join.format(allowed, command)
    assert judge(command) is not None


PIECES = [*" \n\t\\'\"`$(){}#;&|<>!=*", "\\\n", "$(", "${", "<<", "echo ", "echo ", "a", " touch m ", "touch m", ">m"]


@settings(max_examples=4000)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
@example("\n\\touch m")
def test_whatever_is_allowed_changes_nothing_when_bash_really_runs_it(judge, project, tail):
    if judge(command := f"echo {tail}") is None:
        before = set(project.iterdir())
        done = subprocess.run(["bash", "-c", command], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        assert set(project.iterdir()) == before
        assert b"command not found" not in done.stderr


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("cargo test --all", ["cargo test"]),
        ("ls && ruff check . | mypy src", ["ruff check", "mypy"]),
        ("uv run pytest -x", ["uv run pytest"]),
        ("python3 -m pytest -x", ["python3 -m pytest"]),
        ("npm run lint", ["npm run lint"]),
        ("git add a.txt", ["git add"]),
        *((each, None) for each in ("rm a.tmp", "/bin/rm a", "git status && rm a.tmp", "python x.py", "bash x.sh")),
        *((each, None) for each in ("uv run python x.py", "git push", "make", "sudo ls", "curl x", "echo x > m")),
    ],
)
def test_always_offers_a_narrow_rule_or_only_the_exact_command(judge, project, command, rules):
    expected = [Rule("command", each) for each in rules] if rules else [Rule("exact", command, str(project))]
    assert list(judge(command).rules) == expected
    assert all(shlex.split(rule.value) for rule in expected)


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "a.localhost.", "127.0.0.1", "127.1", "0x7f000001", "2130706433", "0.0.0.0", "10.1.2.3"),
        *("192.168.0.1", "172.16.0.1", "169.254.169.254", "100.64.0.1", "[::1]", "[fd00::1]", "[::ffff:10.0.0.1]"),
        *("printer.local", "intranet", "db.internal", "example.com@10.0.0.1"),
    ],
)
def test_private_addresses(host):
    assert is_private(f"http://{host}/x")


def test_a_public_name_is_private_if_it_resolves_to_a_private_address():
    assert not is_private("https://example.com", ["93.184.215.14"])
    assert is_private("https://example.com", ["93.184.215.14", "10.0.0.1"])
