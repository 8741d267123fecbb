"""Random overlapping calls, other people's edits and kills: undo gives back what was there, and asks when in doubt."""

import os
import random
import shutil

import pytest

from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.workspace.workspace import Workspace

PATHS = ["a", "b", "d/a", "d/e/b", "f/a", "new/deep/c"]
COMMAND = Intent(Risk.COMMAND, changes_anything=True)


def state(project):
    found = dict.fromkeys(PATHS)
    for name in PATHS:
        if (path := project / name).is_symlink():
            found[name] = os.readlink(path)
        elif path.is_file():
            found[name] = path.read_bytes(), path.stat().st_mode
    return found


class Sitting:
    """One conversation's hold on the workspace. Its `log` is all that it keeps over a kill, beside the store."""

    def __init__(self, project, home, name, log):
        self.warnings, self.log, self.calls = [], log, []
        self.workspace = Workspace(project, home, self.publish, self.warnings.append, conversation=name)
        self.recorder, self.changes = self.workspace.recorder, self.workspace.changes
        for update in log:
            self.changes.observe(update)
        self.recorder.recover()

    def publish(self, update):
        self.log.append(update)
        self.changes.observe(update)

    async def begin(self, author, intent):
        self.calls.append(call := self.recorder.begin(author, intent))
        await self.recorder.settled()
        return call

    def end(self, call):
        self.calls.remove(call)
        self.recorder.end(call)

    async def kill(self):
        """The system lets go of a dead process's locks, and nothing else is tidied."""
        await self.recorder.settled()
        for call in self.calls:
            os.close(call._locked)
        await self.workspace.close()
        assert not self.warnings


@pytest.mark.parametrize("seed", range(int(os.environ.get("SOAK_UNDO_SEEDS", 12))))
async def test_random_work_is_undone_exactly_and_nobody_elses_unasked(project, home, write, seed):
    chance, contents = random.Random(seed), (f"text {number}" for number in range(100, 999))
    has_strangers, has_kills = seed % 2, seed % 3 == 0
    for name in PATHS[:-1]:
        write(project / name, next(contents)).chmod(chance.choice([0o644, 0o600, 0o755]))
    first, theirs = state(project), {}

    def put(name):
        if (project / name).is_symlink():
            (project / name).unlink()
        write(project / name, next(contents))

    def stranger_writes(name):
        put(name)
        theirs[name] = state(project)[name]

    def run_a_step_of_a_command():
        path, move = project / chance.choice(PATHS), chance.choice(["write", "write", "rm", "rm -r", "chmod", "link"])
        if move == "write":
            put(str(path.relative_to(project)))
        elif move == "rm":
            path.unlink(missing_ok=True)
        elif move == "rm -r" and path.parent != project:
            shutil.rmtree(path.parent, ignore_errors=True)
        elif move == "chmod" and path.is_file() and not path.is_symlink():
            path.chmod(chance.choice([0o644, 0o600, 0o755, 0o700]))
        elif move == "link" and path.is_file():
            path.unlink()
            path.symlink_to(next(contents))

    ours, other = Sitting(project, home, "ours", []), Sitting(project, home, "other", [])
    for _ in range(40):
        commands = [call for call in ours.calls if call.paths is None]
        name, author = chance.choice(PATHS), chance.choice(["lead", "a1", "a2"])
        event = chance.choice(["command", "edit", "step", "step", "step", "end", "end", "user", "other", "kill"])
        if event == "command":
            await ours.begin(author, COMMAND)
        elif event == "edit":
            if commands and chance.random() < 0.5:  # A command has just changed the same file.
                put(name)
            await ours.begin(author, Intent(Risk.WRITE, writes=(project / name,)))
            put(name)
        elif event == "step" and commands:
            run_a_step_of_a_command()
        elif event == "end" and ours.calls:
            ours.end(chance.choice(ours.calls))
        elif event == "user" and has_strangers and not ours.calls:
            await ours.recorder.settled()
            stranger_writes(name)
        elif event == "other" and has_strangers:
            call = await other.begin("lead", chance.choice([COMMAND, Intent(Risk.WRITE, writes=(project / name,))]))
            stranger_writes(name)
            other.end(call)
            await other.recorder.settled()
        elif event == "kill" and has_kills:
            await ours.kill()
            if has_strangers:
                stranger_writes(name)
            ours = Sitting(project, home, "ours", ours.log)
            await ours.recorder.settled()
    for call in list(ours.calls):
        ours.end(call)
    await ours.recorder.settled()

    last, plan = state(project), ours.changes.differences(ours.changes.recorded)
    assert last != first
    assert has_strangers or has_kills or not any(each.edited_since for each in plan)
    await ours.changes.restore([each for each in plan if not each.edited_since])
    for name, now in state(project).items():
        if name in theirs:
            assert now in (last[name], theirs[name]), f"{name} was overwritten without a question"
    await ours.changes.restore([each for each in plan if each.edited_since])
    assert state(project) | theirs == first | theirs
    await ours.kill()
    await other.kill()
