"""What many skills add to a launch."""

import shutil

from bench.cases import LAUNCHES, case
from bench.model import ANSWER

SKILLS = 200


def write_skills(folder, number):
    """Half are in subfolders, and each has a folder of its own files, as published collections do."""
    for at in range(number):
        skill = folder / (f"group-{at % 10}" if at % 2 else "") / f"skill-{at}"
        (skill / "references").mkdir(parents=True)
        (skill / "references" / "notes.md").write_text("Notes.\n")
        description = f"Use for task {at}: " + "it covers one more case, " * 10
        fields = f"name: skill-{at}\ndescription: >\n  {description}\nmetadata:\n  version: 1.0\n"
        (skill / "SKILL.md").write_text(f"---\n{fields}---\n" + "A line of its instructions.\n" * 200)


@case("direct")
def skills(setting, scale):
    """The two kinds of launch take turns, so that a change in the machine's load falls on both."""
    folder = setting.project / ".claude" / "skills"
    for _ in range(LAUNCHES):
        for number in (0, SKILLS * scale):
            shutil.rmtree(folder, ignore_errors=True)
            write_skills(folder, number)
            with setting.start() as program:
                yield f"Launch with {number} skills until it takes keys, s", program.takes_keys()
                program.enter("bench-hello")
                yield f"Launch with {number} skills until the first answer, s", program.shows(ANSWER) - program.started
                yield f"CPU for that launch with {number} skills, s", program.cpu()
