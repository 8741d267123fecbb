"""What a kill leaves of a detached goal, in the middle of a command, opens in every later version.

Never regenerate the fixture.
"""

import shutil
import stat
from pathlib import Path

from bandstand.runtime.api.commands.changes import Undo
from bandstand.runtime.base.home import folder_key
from bandstand.runtime.store.listing import latest_unseen

FIXTURE = Path(__file__).parent / "fixtures" / "killed-command"


async def test_the_goal_comes_back_paused_and_both_commands_can_be_undone(start, home, project, write):
    for file in (FIXTURE / "conversation").iterdir():
        write(home.conversations / "killed" / file.name, file.read_text().replace("PROJECT", str(project)))
    shutil.copytree(FIXTURE / "store", home.checkpoints / folder_key(project))
    assert latest_unseen(home) == "killed"
    chat = await start(id="killed")
    goal = chat.view.lead.facts.goal
    assert (goal["state"], goal["partial_merges"]) == ("paused", True)
    await chat.do(chat.request(Undo()))
    assert [(project / name).read_text() for name in ("private/first", "second")] == ["1\n", "2\n"]
    assert [stat.S_IMODE((project / name).stat().st_mode) for name in ("private", "private/first")] == [0o700, 0o600]
