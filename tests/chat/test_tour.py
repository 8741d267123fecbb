"""The tour, played to its end."""

import shutil

import pytest

from support.driving import until


@pytest.mark.parametrize("has_bubblewrap", [True, False])
async def test_the_tour_runs_to_its_end_without_a_model(
    chat, server, configure, monkeypatch, home, project, has_bubblewrap
):
    configure(model=None, apiBase=None)
    monkeypatch.setattr("bandstand.runtime.host.tour.ScriptedLLM.speed", 20)
    if not has_bubblewrap:
        which = shutil.which
        monkeypatch.setattr(shutil, "which", lambda name, **more: None if name == "bwrap" else which(name, **more))
    async with chat() as user:
        await user.dialog("Welcome")
        await user.send("tour")
        await user.sees("Scripted tour", "└ auth-check")
        while True:
            await until(lambda: user.chat.card.ready or "That was the tour" in user.text())
            if not (request := user.chat.card.request):
                break
            await user.press("ctrl+y")
            await until(lambda request=request: request.id not in user.view.requests)
        await user.sees("and the test passes", "2 files +4 −1 merged", "2 files +9 −1 to review")
        await user.idle()
        await user.send("/diff")
        await user.sees("awaits review", "test_receipt.py")
        folder = user.app.target.folder
        assert "// 100" in (folder / "api/orders.py").read_text() and not (folder / "test_receipt.py").exists()
    assert not (server.requests or folder.exists() or list(project.iterdir()) or (home.data / "spend").exists())
