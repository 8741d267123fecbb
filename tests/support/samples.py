"""Small media files and PDFs, and routes that stand in for web sites and media providers."""

import base64
import io
import wave

from aiohttp import web

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
MP4 = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(200)


def wav(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000 * seconds))
    return file.getvalue()


def pdf(*pages, password=None):
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def entries(**values):
        named = {f"/{key}": NameObject(f"/{each}") if isinstance(each, str) else each for key, each in values.items()}
        return DictionaryObject({NameObject(key): each for key, each in named.items()})

    writer = PdfWriter()
    for text in pages:
        page, content = writer.add_blank_page(300, 100), StreamObject()
        font = entries(Type="Font", Subtype="Type1", BaseFont="Helvetica")
        page[NameObject("/Resources")] = entries(Font=entries(F1=font))
        content.set_data(f"BT /F1 12 Tf 10 50 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def route(server, path, body=b"", content_type="text/plain", status=200, **headers):
    """Answer `path` with fixed content. Returns a list that gathers the requests, each with its body."""
    seen = []

    async def answer(request):
        seen.append((request, await request.read()))
        if isinstance(body, dict):
            return web.json_response(body, status=status)
        data = body.encode() if isinstance(body, str) else body
        return web.Response(body=data, status=status, headers={"Content-Type": content_type, **headers})

    server.routes[path] = answer
    return seen
