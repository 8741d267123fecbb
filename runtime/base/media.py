"""Pictures, sound and video: telling them apart, and their limits."""

import base64
import io
import re
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from bandstand.runtime.base.files import read_start
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.exceptions import ToolError

MAX_MEDIA_BYTES = 20_000_000
# 5 MB once encoded, which is the strictest provider's limit. A larger picture in a history would fail every call.
MAX_SHOWN_BYTES = 3_750_000
KINDS = ("image", "audio", "video")

# read_file checks every file against these, so each includes a byte that no text would have there, where it can.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/heic": rb"\0...ftyp(hei[cx]|mif1)",
    "image/avif": rb"\0...ftypavif",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mp3": rb"ID3[\x02-\x04]\0|\xff[\xfb\xfa\xf3\xf2\xe3]",
    "audio/aac": rb"\xff[\xf1\xf9]",
    "audio/flac": rb"fLaC[\0\x80]",
    "audio/ogg": rb"OggS\0",
    "audio/m4a": rb"\0...ftypM4[AB] ",
    "video/quicktime": rb"\0...ftypqt  ",
    "video/mp4": rb"\0...ftyp",
    "video/webm": rb"\x1aE\xdf\xa3",
    "video/avi": rb"RIFF....AVI ",
}
# The pictures that every provider takes.
SHOWABLE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Low rates, so that a length guessed from a size errs on the long side.
_BYTES_A_SECOND = {"audio": 4_000, "video": 25_000}


def media_type(data: bytes) -> str | None:
    """By content, since a provider refuses a file whose stated type is wrong."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, data[:16], re.DOTALL)), None)


@frozen
class MediaFile:
    """A picture, a sound or a video, with its MIME type."""

    type: str
    data: bytes = field(repr=False)

    @property
    def kind(self) -> str:
        return self.type.partition("/")[0]

    @property
    def format(self) -> str:
        return self.type.partition("/")[2]

    @property
    def encoded(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def url(self) -> str:
        return f"data:{self.type};base64,{self.encoded}"

    @property
    def seconds(self) -> float:
        """The length that the header states, else a generous guess."""
        from tinytag import TinyTag, TinyTagException

        guess = len(self.data) / _BYTES_A_SECOND.get(self.kind, len(self.data))
        with suppress(TinyTagException):
            if duration := TinyTag.get(file_obj=io.BytesIO(self.data), tags=False).duration:
                # A WAV file that was written to a pipe states the greatest possible length.
                return min(duration, guess) if self.format == "wav" else duration
        return guess

    def why_not_shown(self, vision: bool | None) -> str:
        """Why it cannot go into a model's own history, or nothing."""
        if self.kind != "image":
            return f"A model does not take {self.kind} directly"
        if vision is None:
            return 'The model is not known to see (if it can, set its supportsVision under "models" in config.json)'
        if not vision:
            return "The model cannot see"
        if self.type not in SHOWABLE_TYPES:
            return "Only PNG, JPEG, GIF and WebP pictures can be shown directly"
        if len(self.data) > MAX_SHOWN_BYTES:
            return "The picture is over the limit of 3.75 MB for showing directly"
        return ""


def read_media(path: Path) -> MediaFile | None:
    """None if the file is something else."""
    if not (found := media_type(read_start(path, 16))):
        return None
    if len(data := read_start(path, MAX_MEDIA_BYTES + 1)) > MAX_MEDIA_BYTES:
        raise ToolError(f"The {found.partition('/')[0]} file is over the limit of 20 MB. Use a smaller copy.")
    return MediaFile(found, data)
