import pytest

from bandstand.runtime import ConfigOverride, invoke
from bandstand.runtime import configure as configure_library


@pytest.fixture(autouse=True)
def unconfigured():
    yield
    configure_library(llm=None, repl=None)


@pytest.fixture
def play(server):
    """Runs `invoke` with a model that gives these replies in turn."""

    def play(*replies, hooks=(), repl=None, **inputs):
        server.script(*replies)
        with ConfigOverride(repl=repl):
            return invoke(*hooks, **{"task": "go"} | inputs)

    return play


@pytest.fixture
def told(play, server):
    """What the model is told after it writes this code."""

    def told(code, **more):
        play(code, "return None", **more)
        return server.requests[-1].last

    return told
