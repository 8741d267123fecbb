"""Real projects in the sandbox: each is built and tested, serves a call from the next command, and is committed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.sandboxing import needs_sandbox
from support.server import sh

pytestmark = needs_sandbox

# Rustup finds its toolchains through the home folder, which each test replaces. They are only read.
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
CALL = "until (exec 3<>/dev/tcp/127.0.0.1/8123 && cat <&3) 2>/dev/null; do sleep 0.02; done"


def run(folder, command):
    return subprocess.run(["bash", "-ec", command], cwd=folder, check=True, capture_output=True, text=True).stdout


def python_project(folder, write):
    """Its interpreter is in a folder that is not on PATH, as one from conda would be."""
    base, version = Path(os.environ["HOME"], "interpreters"), f"python{sys.version_info[0]}.{sys.version_info[1]}"
    (base / "bin").mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), base / "bin/python3")
    (base / "lib").symlink_to(Path(sys.base_prefix, "lib"))
    run(folder, f"{base}/bin/python3 -m venv --without-pip .venv")
    write(folder / f".venv/lib/{version}/site-packages/greeting.py", "TEXT = b'hello'")
    serve = "import greeting, socket\ns = socket.create_server(('127.0.0.1', 8123))\nwhile True:\n"
    write(folder / "serve.py", serve + "    with s.accept()[0] as c: c.send(greeting.TEXT)\n")
    return (
        ".venv/bin/python -m py_compile serve.py && .venv/bin/python -c 'import greeting'",
        ".venv/bin/python serve.py",
    )


def node_project(folder, write):
    scripts = {"test": "node -e \"require('greeting')\""}
    write(folder / "package.json", {"name": "shop", "scripts": scripts, "dependencies": {"greeting": "file:greeting"}})
    write(folder / "greeting/package.json", {"name": "greeting", "version": "1.0.0"})
    write(folder / "greeting/index.js", "module.exports = 'hello'")
    write(folder / ".npmrc", "audit=false\nfund=false\nupdate-notifier=false\noffline=true\n")
    write(folder / "serve.js", "require('net').createServer(c => c.end(require('greeting'))).listen(8123, '127.0.0.1')")
    run(folder, "git add .npmrc; git commit -qm npmrc")
    return "npm install && npm test", "node serve.js"


def rust_project(folder, write):
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    write(folder / "Cargo.toml", package.format("shop") + '[dependencies]\ngreeting = { path = "greeting" }\n')
    write(folder / "greeting/Cargo.toml", package.format("greeting"))
    write(folder / "greeting/src/lib.rs", 'pub const TEXT: &[u8] = b"hello";')
    write(
        folder / "src/main.rs",
        'use std::io::Write;\nfn main() { for c in std::net::TcpListener::bind("127.0.0.1:8123").unwrap().incoming() '
        "{ c.unwrap().write_all(greeting::TEXT).unwrap(); } }\n#[test] fn works() {}",
    )
    return "cargo build -q && cargo test -q", "target/debug/shop"


LAYOUTS = {
    "plain": "git clone -q shop work",
    "worktree": "git -C shop worktree add -q ../work",
    "bare-worktree": "git clone -q --bare shop bare.git; git -C bare.git worktree add -q ../work",
    "submodule": "git init -q outer; git -C outer -c protocol.file.allow=always submodule add -q ../shop work",
}


@pytest.fixture
def check_out(git, project, write, monkeypatch):
    def check_out(layout):
        write(project / ".gitignore", ".venv\nnode_modules\ntarget\n__pycache__\n")
        git("add", "-A")
        git("commit", "-qm", "first")
        run(project.parent, LAYOUTS[layout])
        (folder,) = project.parent.glob("**/work/.gitignore")
        monkeypatch.chdir(folder.parent)
        return folder.parent

    return check_out


@pytest.mark.parametrize(
    ("program", "make", "layout"),
    [
        *(("bash", python_project, layout) for layout in LAYOUTS),
        ("npm", node_project, "worktree"),
        ("cargo", rust_project, "submodule"),
    ],
)
async def test_a_project_builds_serves_and_commits(confined, check_out, write, monkeypatch, program, make, layout):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    monkeypatch.setenv("PYENV_ROOT", sys.base_prefix)  # The copied interpreter's libraries are there.
    folder = check_out(layout)
    build, serve = make(folder, write)
    built, _, called, committed = await confined(
        f"{build} && echo built",
        sh(serve, background=True),
        sh(CALL, timeout=20),
        "git add -A && git commit -qm second",
    )
    assert (built.rpartition("\n")[2], called, committed) == ("built", "hello", "(no output)"), built
    assert run(folder, "git log -1 --format=%s; git status --short") == "second\n"


@pytest.mark.parametrize("layout", ["worktree", "bare-worktree", "submodule"])
async def test_history_that_is_kept_outside_the_workspace_is_guarded_too(confined, check_out, layout):
    folder = check_out(layout)
    common = Path(folder, run(folder, "git rev-parse --git-common-dir").strip())
    before = run(folder, "git log --all; git status -sb; git config --list")
    await confined(f"touch {common}/hooks/pre-commit; git config core.pager x; rm -rf .git {common}; git init")
    assert run(folder, "git fsck >&2; git log --all; git status -sb; git config --list") == before
    assert not (common / "hooks/pre-commit").exists()


async def test_the_repository_around_a_submodule_can_be_read_as_go_needs(confined, check_out):
    check_out("submodule")
    status, written = await confined("cd .. && git status >/dev/null", "touch ../.git/x")
    assert (status, "Read-only" in written) == ("(no output)", True)


async def test_a_submodule_inside_the_workspace_takes_commits_but_no_hooks(confined, check_out, monkeypatch):
    outer = check_out("submodule").parent
    monkeypatch.chdir(outer)
    hook = ".git/modules/work/hooks/pre-commit"
    committed, _ = await confined(
        "git -C work commit -q --allow-empty -m inner && git add -A && git commit -qm outer", f"touch {hook}"
    )
    assert (committed, (outer / hook).exists()) == ("(no output)", False)


@pytest.mark.skipif(not shutil.which("go"), reason="go is not installed")
async def test_go_s_build_cache_lasts(confined, project, write):
    """A package without imports, since a program would first compile Go's own library, which is slow."""
    write(project / "go.mod", "module shop\ngo 1.18\n")
    write(project / "text.go", 'package shop\nconst Text = "hello"\n')
    assert [await confined("go build -v") for _ in range(2)] == ["shop", "(no output)"]
