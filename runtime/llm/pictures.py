"""Shrinking the pictures in a history to a size that Claude accepts."""

import base64
import functools
import io
from typing import Any

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.media import MAX_SHOWN_BYTES, MediaFile
from bandstand.runtime.llm.messages import Wire

# Claude takes 8,000 pixels a side until a request holds more than 20 pictures, and then only this. Keeping to the
# lower limit from the start means that earlier messages never change, which would empty the cache.
LONGEST_SIDE = 2000


async def with_small_pictures(messages: Wire) -> Wire:
    if not any(isinstance(message.get("content"), list) for message in messages):
        return messages
    return await THREADS.run(lambda: [_with_small_pictures(message) for message in messages])


def _with_small_pictures(message: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(message.get("content"), list):
        return message
    parts = []
    for part in message["content"]:
        match part:
            case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):
                small = _shrunk(url)
                left_out = {"type": "text", "text": "[A picture is left out: it is damaged, or far too large.]"}
                parts.append(part | {"image_url": {"url": small}} if small else left_out)
            case _:
                parts.append(part)
    return message | {"content": parts}


@functools.lru_cache(maxsize=128)
def _shrunk(url: str) -> str | None:
    """A data URL within the limit, or None for a picture that cannot be read, which would fail every request."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) as opened:
            if max(opened.size) <= LONGEST_SIDE:
                return url
            is_photo = opened.format == "JPEG"
            picture = ImageOps.exif_transpose(opened).convert("RGB" if is_photo else "RGBA")
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    if not is_photo:
        png = io.BytesIO()
        picture.save(png, "PNG")
        if png.tell() <= MAX_SHOWN_BYTES:
            return MediaFile("image/png", png.getvalue()).url
    jpeg = io.BytesIO()
    picture.convert("RGB").save(jpeg, "JPEG", quality=85)
    return MediaFile("image/jpeg", jpeg.getvalue()).url
