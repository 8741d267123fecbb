"""Pasting a picture from the system's clipboard. It is saved as a file, which the message then names."""

import asyncio
import hashlib
import io
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageGrab, UnidentifiedImageError

from bandstand.app.chat_app import ChatApp
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.base.media import MAX_SHOWN_BYTES
from bandstand.runtime.base.text import one_line
from bandstand.runtime.exceptions import BandstandError

# A sent picture is part of its conversation, so its file is needed only by a draft or by the history of messages.
KEPT_SECONDS = 7 * 24 * 3600
_INSTEAD = "Save the picture, and name its file with @."


class Picture(NamedTuple):
    """A pasted picture's file, and its size in pixels."""

    path: Path
    width: int
    height: int


async def paste(app: ChatApp, _: str) -> None:
    if not (picture := await asyncio.to_thread(picture_from_clipboard, app.home)):
        raise BandstandError("The clipboard holds no picture. For text, use your terminal's own paste.")
    app.chat.composer.add_picture(f'@"{short_path(picture.path)}"', picture.width, picture.height)


def picture_from_clipboard(home: Home) -> Picture | None:
    """None if the clipboard holds no picture."""
    if os.environ.get("SSH_CONNECTION") and not (os.environ.get("DISPLAY") and sys.platform == "linux"):
        raise BandstandError(f"Over SSH, your clipboard is out of reach. {_INSTEAD}")
    try:
        image = ImageGrab.grabclipboard()
        if not isinstance(image, Image.Image):
            return None
        data, suffix = _encoded(image)
    except NotImplementedError as error:
        raise BandstandError(f"Pasting a picture needs wl-paste (Wayland) or xclip (X11). {_INSTEAD}") from error
    except UnidentifiedImageError:
        return None  # Asked for a picture, xclip may hand over text.
    except (OSError, Image.DecompressionBombError) as error:
        raise BandstandError(f"The clipboard could not be read ({one_line(str(error), 80)}). {_INSTEAD}") from error
    path = home.data / "pasted" / f"{hashlib.sha256(data).hexdigest()[:8]}.{suffix}"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise BandstandError(f"The picture could not be saved in {path.parent}: {error.strerror}.") from error
    for old in path.parent.iterdir():
        with suppress(OSError):
            if old.stat().st_mtime < time.time() - KEPT_SECONDS:
                old.unlink()
    return Picture(path, *image.size)


def _encoded(image: Image.Image) -> tuple[bytes, str]:
    """A PNG or, where that is more than a model may be sent, a JPEG that is small enough."""
    file = io.BytesIO()
    image.save(file, "PNG")
    suffix = "png"
    while file.tell() > MAX_SHOWN_BYTES:
        image = image.convert("RGB") if suffix == "png" else image.reduce(2)
        file, suffix = io.BytesIO(), "jpg"
        image.save(file, "JPEG", quality=85)
    return file.getvalue(), suffix
