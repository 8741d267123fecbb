"""After a deliberate change of look: `make test ARGS="-n0 --snapshot-update tests/chat/test_snapshots.py"`."""

import pytest

from support.scenes import SCENES, play, stage

SMALL = ("chat", "approval", "team", "costs", "working", "setup")
CASES = [(name, "dusk", 120, 40) for name in SCENES] + [(name, "dusk", 80, 24) for name in SMALL]
CASES += [("approval", theme, 80, 24) for theme in ("daylight", "contrast", "terminal")]


@pytest.mark.parametrize(("name", "theme", "columns", "rows"), CASES)
def test_scene(snap_compare, server, home, project, name, theme, columns, rows):
    app = stage(server, home, project, theme)
    assert snap_compare(app, terminal_size=(columns, rows), run_before=lambda pilot: play(name, pilot, server))
    assert not app.faults
