from contextlib import asynccontextmanager

import pytest

from bandstand.app import desktop
from bandstand.runtime import Options
from bandstand.runtime.api.client import Target
from support.json_client import chat_app
from support.screen import User


@pytest.fixture
def clipboard(monkeypatch):
    """Stands in for the system's clipboard, which is the user's."""
    copied = []
    monkeypatch.setattr(desktop, "_copy_natively", lambda text: not copied.append(text))
    return copied


@pytest.fixture
def chat(server, home, project, clipboard):
    @asynccontextmanager
    async def chat(size=(120, 40), id=None, **options):
        app = chat_app(Target(home, project, Options(**options), id))
        async with app.run_test(size=size) as pilot:
            yield await User(pilot).opened()
        assert not app.faults

    return chat
