"""After a deliberate change of look: `make test ARGS="-n0 --snapshot-update tests/chat/test_snapshots.py"`."""

import pytest

from support.scenes import SCENES, play, stage

SMALL, MEDIUM, WIDE = (80, 24), (120, 40), (200, 50)
CASES = [(name, "dusk", *MEDIUM) for name in SCENES]
CASES += [(name, "dusk", *SMALL) for name in ("chat", "approval", "costs", "working", "setup", "goal")]
CASES += [("approval", theme, *SMALL) for theme in ("daylight", "contrast", "terminal")]
# The team is held at every size in every look. Each other main state has each size once, and each look once.
CASES += [("team", theme, *size) for theme in ("dusk", "daylight", "none") for size in (SMALL, MEDIUM, WIDE)]
CASES += [(name, "daylight", *WIDE) for name in ("chat", "copies", "hundred")] + [("overview", "daylight", *SMALL)]
CASES += [(name, "none", *SMALL) for name in ("chat", "copies", "hundred")] + [("overview", "none", *WIDE)]


@pytest.mark.parametrize(("name", "theme", "columns", "rows"), list(dict.fromkeys(CASES)))
def test_scene(snap_compare, server, home, project, monkeypatch, name, theme, columns, rows):
    if theme == "none":
        monkeypatch.setenv("NO_COLOR", "1")
    app = stage(server, home, project, "dusk" if theme == "none" else theme)
    assert snap_compare(app, terminal_size=(columns, rows), run_before=lambda pilot: play(name, pilot, server))
    assert not app.faults
