"""The authors of changes open in every later version. Never regenerate the fixture."""

import shutil
from pathlib import Path

from bandstand.runtime.api.updates import FilesChanged


async def test_each_change_keeps_its_author(start, home):
    shutil.copytree(Path(__file__).parent / "fixtures" / "authors", home.conversations)
    changes = (await start(id="authors")).of(FilesChanged)
    assert [(each.author, sorted(each.files)) for each in changes] == [
        ("lead", ["own"]),
        ("a1", ["theirs"]),
        ("you", ["own", "theirs"]),
    ]
