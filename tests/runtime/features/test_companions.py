import asyncio
import base64
import json

import pytest
from aiohttp import web

from bandstand.runtime.store.ledger import read_spend
from support.driving import until
from support.samples import MP4, PNG, pdf, route, wav
from support.server import Reply, call, held

PICTURE = {"created": 1, "data": [{"b64_json": base64.b64encode(PNG).decode()}]}
DRAW = call("generate_media", prompt="a trumpet", path="art/a.png")


def side_calls(home):
    return [(each.spent.model, each.spent.cost) for each in read_spend(home) if each.spent.purpose]


def parts(request):
    return [part for each in request.messages if isinstance(each["content"], list) for part in each["content"]]


async def test_the_tools_come_with_their_companions_and_can_be_denied(start, server, bind):
    for companions, denied, tools in (
        ({}, [], set()),
        ({"analyze:audio": "openai/ears"}, [], {"analyze_media"}),
        ({"generate:video": "openai/sora-2"}, [], {"generate_media"}),
        ({"analyze:image": "openai/eyes", "generate:image": "openai/brush"}, ["generate_media"], {"analyze_media"}),
    ):
        bind(companions, deniedTools=denied)
        await (await start()).ask("go")
        assert {name for name in server.requests[-1].tools if name.endswith("_media")} == tools


@pytest.mark.parametrize(
    ("kind", "data", "part"),
    [("image", PNG, "image_url"), ("audio", wav(1), "input_audio"), ("video", MP4, "video_url")],
    ids=["image", "audio", "video"],
)
async def test_analysis_is_bounded_isolated_and_billed(start, server, home, project, write, bind, kind, data, part):
    models = {f"analyze:{each}": f"openai/for-{each}" for each in ("image", "audio", "video")}
    bind(models, {model: {"inputCostPerMillion": 100, "outputCostPerMillion": 1000} for model in models.values()})
    write(project / "clip", data)
    evidence = Reply("A red dot.", usage={"prompt_tokens": 50, "completion_tokens": 5})
    server.script(call("analyze_media", path="clip", question="What colour?"), evidence, "done")
    assert (await (await start(max_cost=20)).ask("private context")).ok
    _, asked, after = server.requests
    encoded = base64.b64encode(data).decode()
    assert (asked.body["model"], asked.tools, asked.max_tokens) == (f"for-{kind}", [], 4096)
    assert (asked.last, asked.says("private context")) == ("What colour?", False)
    assert encoded in json.dumps(parts(asked)[0][part])
    assert after.results == ["A red dot."]
    assert side_calls(home) == [(f"openai/for-{kind}", pytest.approx(0.01))]
    assert not any(encoded in path.read_text() for path in home.data.rglob("*.jsonl"))


async def test_a_companion_at_another_provider_gets_its_own_format_key_and_price(
    use, server, home, project, write, bind, monkeypatch
):
    monkeypatch.setenv("GEMINI_API_BASE", server.root)
    monkeypatch.setenv("GEMINI_API_KEY", key := "gemini-key-for-this-test")
    bind({"analyze:video": "gemini/gemini-2.5-flash"})
    write(project / "a.mp4", MP4)
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "A parade."}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 4, "totalTokenCount": 104},
    }
    path = "/models/gemini-2.5-flash:streamGenerateContent"
    seen = route(server, path, f"data: {json.dumps(reply)}\n\n", "text/event-stream")
    assert await use(call("analyze_media", path="a.mp4"), max_cost=2) == "A parade."
    [(request, body)] = seen
    assert json.loads(body)["contents"][0]["parts"][0]["inline_data"]["mime_type"] == "video/mp4"
    assert key in request.headers.values()
    assert not any(key in str(each.headers) for each in server.requests)
    assert side_calls(home)[0][1] > 0


async def test_a_speech_model_transcribes(use, server, home, project, write, bind):
    bind({"analyze:audio": "openai/whisper-1"}, {"openai/whisper-1": {"costPerUnit": 0.01}})
    write(project / "a.wav", wav(3))
    seen = route(server, "/v1/audio/transcriptions", {"text": "Hello there."})
    assert await use(call("analyze_media", path="a.wav")) == "Transcript: Hello there."
    assert wav(3) in seen[0][1]
    assert side_calls(home) == [("openai/whisper-1", pytest.approx(0.03, rel=0.01))]


async def test_what_cannot_be_analysed_is_refused_before_any_call(use, home, project, write, bind):
    bind({"analyze:image": "openai/eyes", "analyze:video": "openai/gpt-4o"})
    files = {"a.png": "text", "big.png": PNG + bytes(20_000_000), "a.wav": wav(1), "a.mp4": MP4, "../out.png": PNG}
    for name, data in files.items():
        write(project / name, data)
    calls = [call("analyze_media", path=name) for name in (*files, "gone.png")]
    causes = ["use read_file", "20 MB", 'no "analyze:audio"', "does not take video", "Declined", "gone.png"]
    for result, cause in zip(await use(*calls, approval_policy="low-risk"), causes, strict=True):
        assert cause in result
    assert not side_calls(home)


async def test_generation_makes_files_and_bills_each_by_its_unit(use, server, home, project, bind):
    models = {
        "generate:image": "openai/gpt-image-1",
        "generate:audio": "openai/tts-1",
        "generate:video": "openai/sora-2",
    }
    bind(models, {model: {"costPerUnit": 0.01} for model in models.values()})
    job = {"id": "job", "object": "video", "created_at": 1}
    drawn = route(server, "/v1/images/generations", PICTURE)
    spoken = route(server, "/v1/audio/speech", wav(1), "audio/wav")
    route(server, "/v1/videos", job | {"status": "queued"})
    route(server, "/v1/videos/job", job | {"status": "completed"})
    route(server, "/v1/videos/job/content", MP4, "video/mp4")
    speak = call("generate_media", prompt="Hello", kind="audio")
    results = await use(DRAW, speak, call("generate_media", prompt="a band", path="a.mp4", seconds=8))
    made = [(project / result.split()[1]).read_bytes() for result in results]
    assert made == [PNG, wav(1), MP4]
    assert (json.loads(drawn[0][1])["prompt"], json.loads(spoken[0][1])["input"]) == ("a trumpet", "Hello")
    assert side_calls(home) == list(zip(models.values(), [0.01, 0.05, 0.08], strict=True))


async def test_listed_models_have_a_price_without_any_setting(use, server, home, bind):
    bind({"generate:image": "openai/gpt-image-1", "generate:audio": "openai/tts-1"})
    details = {"text_tokens": 10, "image_tokens": 0}
    usage = {"input_tokens": 10, "output_tokens": 1000, "total_tokens": 1010, "input_tokens_details": details}
    route(server, "/v1/images/generations", PICTURE | {"usage": usage})
    route(server, "/v1/audio/speech", wav(1), "audio/wav")
    await use(DRAW, call("generate_media", prompt="x" * 1000, path="a.wav"), max_cost=2)
    assert [cost for _, cost in side_calls(home)] == pytest.approx([0.04005, 0.015])


async def test_a_picture_can_come_as_a_link_which_gets_no_key(use, server, project, bind):
    bind({"generate:image": "openai/brush"})
    route(server, "/v1/images/generations", {"created": 1, "data": [{"url": f"{server.root}/made"}]})
    seen = route(server, "/made", PNG, "image/png")
    await use(DRAW)
    assert ((project / "art/a.png").read_bytes(), "Authorization" in seen[0][0].headers) == (PNG, False)


async def test_nothing_is_ordered_that_cannot_be_saved_or_paid_for(use, start, server, project, write, bind):
    bind({"generate:image": "openai/brush"}, {"openai/brush": {"costPerUnit": 5}})
    seen = route(server, "/v1/images/generations", PICTURE)
    write(project / "old.png", "mine")
    causes = {"old.png": "already exists", "old.png/a.png": "ot a", "a.txt": "must end in", "a.mp3": "generate:audio"}
    results = await use(*(call("generate_media", prompt="a", path=path) for path in causes))
    assert [cause in result for result, cause in zip(results, causes.values(), strict=True)] == [True] * 4, results
    assert (await use(DRAW, approval_policy="low-risk")).startswith("Declined")
    server.script(DRAW, "done")
    assert not (await (await start(attended=False, approval_policy="high-risk", max_cost=1)).ask("go")).ok
    assert (seen, [path.read_text() for path in project.iterdir()]) == ([], ["mine"])


async def test_a_failed_generation_leaves_no_file_and_no_charge(use, server, home, project, bind):
    bind({"generate:image": "openai/gpt-image-1", "generate:video": "openai/sora-2"})
    job = {"id": "job", "object": "video", "status": "failed", "error": {"message": "Blocked"}}
    route(server, "/v1/images/generations", {"error": {"message": "The prompt was rejected"}}, status=400)
    route(server, "/v1/videos", job)
    picture, video = await use(DRAW, call("generate_media", prompt="a", kind="video"))
    assert ("The prompt was rejected" in picture, "Blocked" in video) == (True, True)
    assert (list(project.iterdir()), side_calls(home)) == ([], [])


async def test_an_interrupt_ends_a_generation_and_counts_its_price(start, server, home, project, bind):
    bind({"generate:image": "openai/brush"}, {"openai/brush": {"costPerUnit": 0.5}})
    ordered = []

    async def never(request):
        ordered.append(request)
        await asyncio.Event().wait()
        return web.Response()

    server.routes["/v1/images/generations"] = never
    server.script(DRAW)
    chat = await start(approval_policy="high-risk")
    await chat.say("go")
    await until(lambda: ordered)
    chat.interrupt()
    await chat.idle()
    assert (list(project.iterdir()), side_calls(home)) == ([], [("openai/brush", 0.5)])


async def test_a_model_that_sees_gets_pictures_itself(start, server, home, project, write, bind):
    bind({"analyze:image": "openai/eyes"}, sees=True)
    write(project / "picture.png", PNG)
    server.script(call("read_file", path="picture.png"), "done")
    chat = await start()
    await chat.say("look at @picture.png")
    await chat.idle()
    urls = [part["image_url"]["url"] for part in parts(server.requests[-1]) if "image_url" in part]
    assert urls == [f"data:image/png;base64,{base64.b64encode(PNG).decode()}"] * 2
    assert not side_calls(home)


async def test_with_neither_sight_nor_companion_the_remedy_is_named(start, server, project, write):
    write(project / "picture.png", PNG)
    server.script(call("read_file", path="picture.png"), "done")
    chat = await start()
    await chat.say("look at @picture.png")
    await chat.idle()
    for said in (chat.notices(), server.requests[-1].last):
        assert ("supportsVision" in said, '"analyze:image" companion' in said) == (True, True)
    assert not parts(server.requests[-1])


async def test_an_attachment_outlasts_an_interrupt_and_a_failed_companion_loses_no_message(
    start, server, project, write, bind
):
    bind({"analyze:image": "openai/eyes"})
    write(project / "picture.png", PNG)
    server.script(held(), Reply(status=400, error="Unreadable image"), "sorry", "bye")
    chat = await start()
    await chat.say("look at @picture.png")
    await until(lambda: server.requests)
    chat.interrupt()
    await chat.idle()
    for text in ("again", "thanks"):
        await chat.say(text)
        await chat.idle()
    assert [each.body["model"] for each in server.requests] == ["eyes", "eyes", "scripted", "scripted"]
    assert "picture.png was not examined" in chat.notices()
    assert server.requests[-1].says("Unreadable image")
    assert server.requests[-1].says("look at @picture.png")


async def test_read_file_reads_the_text_of_a_pdf(use, project, write):
    files = {
        "paper": pdf("First page", "Second page"),
        "scan.pdf": pdf(""),
        "locked.pdf": pdf("Secret", password="word"),
        "cut.pdf": pdf("Text")[:80],
    }
    for name, data in files.items():
        write(project / name, data)
    calls = [call("read_file", path=name) for name in files]
    paper, scan, locked, cut, rest = await use(*calls, call("read_file", path="paper", offset=4))
    assert paper == "1\t[Page 1 of 2]\n2\tFirst page\n3\t[Page 2 of 2]\n4\tSecond page"
    assert rest == "4\tSecond page"
    assert ("a scan" in scan, "needs a password" in locked, "damaged" in cut) == (True, True, True)
