"""The list, the ticks and the composer while much is going on."""

from textual import events

from support.driving import until
from support.server import Reply, call, cast, held, spawn


async def test_a_short_list_keeps_a_row_for_the_one_still_at_work(chat, server):
    failing = {name: [Reply(status=400, error="no")] for name in ("one", "two", "three")}
    server.respond = cast([[spawn(name) for name in (*failing, "slow")], "under way"], slow=[held()], **failing)
    async with chat((80, 24)) as user:
        await user.send("go")
        await until(lambda: "3 failed · 1 running" in user.lines()[-2])
        assert [line.split()[:3] for line in user.lines()[-4:-2]] == [["one", "✗", "failed"], ["slow", "●", "running"]]


async def test_a_crowds_last_news_is_drawn_and_the_ticking_ends(chat, server):
    answer = held("Done.")
    crowd = call("map_subagents", task="{{input}}", inputs=[*"abcdefghijklmnopqrs", "slow"])
    server.respond = cast([crowd, "under way", *["noted"] * 20], slow=[answer], others=["answered"])
    async with chat() as user:
        await user.send("go")
        await user.sees("1 running · 19 done")
        answer.hold.set()
        await user.sees("20 done")
        await until(lambda: not user.chat._is_ticking)


async def test_a_typed_key_is_painted_before_the_loop_turns(chat, monkeypatch):
    async with chat() as user:
        frames = []
        await user.pilot.pause()
        monkeypatch.setattr(user.app, "_display", lambda screen, frame: frames.append(frame))
        await user.app.on_event(events.Key("λ", "λ"))
        assert "λ" in frames[0].render_segments(user.app.console)


async def test_a_draft_takes_the_colours_of_a_new_theme(chat):
    async with chat() as user:

        def colours():
            strip = user.app.screen._compositor.render_strips()[user.place_of("› word")[1]]
            style = next(segment.style for segment in strip if "word" in segment.text)
            return style.color.triplet, style.bgcolor.triplet

        await user.type("word")
        await user.sees("› word")
        before = colours()
        user.app.use_colours(user.app.known_themes()["daylight"])
        base = user.app.palette.base
        await until(lambda: before != colours() == (base.color.triplet, base.bgcolor.triplet))
