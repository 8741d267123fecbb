import json
import os
import re
import socket
import subprocess
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings

from bandstand.runtime import Options
from bandstand.runtime.base.home import Home
from bandstand.runtime.llm.providers import LOCAL_SERVERS
from support.driving import Driven
from support.formats import sdk_types
from support.server import ScriptedServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

MODEL = "openai/scripted"
PRICE = {"inputCostPerMillion": 2, "outputCostPerMillion": 10, "contextWindow": 200_000}
_OUTSIDE_SETTINGS = re.compile(
    r".*(_KEY|_TOKEN|_URL|_API_BASE|_PROXY|_HOST)|(XDG|TEXTUAL(?!_SNAPSHOT)|LANGFUSE|OTEL|GIT)_.*|NO_COLOR"
    r"|(AWS|GOOGLE|ANTHROPIC)_.*|VERTEX.*"
)


@pytest.fixture(scope="session")
def dead_address():
    """A port of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, dead_address):
    """No real home, key or default address, and no connection that leaves the machine."""
    for name in list(os.environ):
        if _OUTSIDE_SETTINGS.fullmatch(name.upper()):
            monkeypatch.delenv(name)
    (user := tmp_path / "user").mkdir()
    (user / "shop").mkdir()
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("BANDSTAND_HOME", str(tmp_path / "bandstand"))
    for server in LOCAL_SERVERS.values():
        monkeypatch.setenv(server.address_variable, dead_address)
    for name in ("ANTHROPIC_API_BASE", "OPENROUTER_API_BASE", "GEMINI_API_BASE"):
        monkeypatch.setenv(name, dead_address)
    # Without these, the clouds' libraries ask their metadata services for credentials.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.invalid")
    monkeypatch.chdir(user / "shop")
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost", "::1", None):
            raise socket.gaierror(f"tests may not look up {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def project(tmp_path):
    return (tmp_path / "user" / "shop").resolve()


@pytest.fixture
def git(project):
    def run(*arguments):
        return subprocess.run(["git", *arguments], cwd=project, check=True, capture_output=True, text=True).stdout

    run("init", "-q", "-b", "main")
    return run


@pytest.fixture
def home(tmp_path):
    return Home.at(tmp_path / "bandstand")


@pytest.fixture
def write():
    def write(path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content, indent=2) if isinstance(content, dict) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def configure(home, write):
    def configure(**changes):
        current = json.loads(home.config_file.read_text()) if home.config_file.exists() else {}
        write(home.config_file, current | changes)

    return configure


@pytest.fixture
def server(configure):
    """The scripted model, already named in the settings."""
    server = ScriptedServer()
    configure(model=MODEL, apiBase=server.url, models={MODEL: PRICE | {"options": {"retry_wait_min": 0.01}}})
    yield server
    server.close()
    assert not server.violations


@pytest.fixture
def speak(server, configure, monkeypatch):
    """Points the settings at the scripted server in one of three formats, and returns the model's name."""

    def speak(format):
        model, address, settings = MODEL, server.url, PRICE | {"options": {"retry_wait_min": 0.01}}
        # The SDK's types are loaded now, because that takes seconds and would otherwise delay the first reply.
        if format == "messages":
            model, address = "anthropic/claude-sonnet-5-5", server.root
            monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-key-for-tests")
            sdk_types.anthropic_request()
        elif format == "responses":
            model, settings = "openai/gpt-6.1-sol", settings | {"api": "responses"}
            monkeypatch.setenv("OPENAI_API_KEY", "openai-key-for-tests")
            sdk_types.openai_request()
        else:
            assert format == "chat"
        configure(model=model, apiBase=address, models={model: settings})
        return model

    return speak


@pytest.fixture
async def start(server):
    """Opens conversations, attended unless told otherwise, and closes them after the test."""
    async with AsyncExitStack() as stack:

        async def start(*, id=None, attended=True, hooks=(), **options):
            return await stack.enter_async_context(Driven(Options(**options), id=id, attended=attended, hooks=hooks))

        yield start


@pytest.fixture
def use(start, server):
    """Has the model make these calls in one reply, and returns their results."""

    async def use(*calls, **options):
        chat = await start(attended=False, **{"approval_policy": "high-risk"} | options)
        server.script(list(calls), "done")
        assert (await chat.ask("go")).ok
        results = server.requests[-1].results
        return results[0] if len(calls) == 1 else results

    return use


@pytest.fixture
def bind(server, home, write, configure):
    """Gives the agent these companions, which the scripted server also answers for."""

    def bind(companions, models=None, *, sees=None, **config):
        write(
            home.settings / "agents" / "artist.json", {"id": "artist", "config": {"companions": companions, **config}}
        )
        configure(agent="artist", models={MODEL: PRICE | {"supportsVision": sees}, **(models or {})})

    return bind
