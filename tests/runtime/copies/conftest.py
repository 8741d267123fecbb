import pytest

from support.copies import Crew


@pytest.fixture
def crew(start, server, project):
    return Crew(start, server, project)


@pytest.fixture
def repo(git, project, write):
    """A repository with one commit."""
    write(project / "a.txt", "".join(f"line {number}\n" for number in range(1, 31)))
    write(project / "b.txt", "b\n")
    write(project / ".gitignore", "deps/\n*.log\n.env\n")
    git("add", "-A")
    git("commit", "-qm", "first")
    return git
