"""Streams recorded from real providers, replayed through a conversation.

The recordings belong to other projects' test suites, so they are kept outside the repository.
They call tools that Bandstand lacks. The model is told so, and the next recording answers.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from bandstand.runtime.api.updates import LEAD
from support import wires
from support.server import text_of

RECORDINGS = Path(__file__).parents[4] / "shared" / "recordings"
pytestmark = [
    pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings are not on this machine"),
    pytest.mark.xdist_group("litellm"),
]
both_backends = pytest.mark.parametrize("backend", ["direct", "litellm"])

CLAUDE, GPT, GEMINI = "anthropic/claude-sonnet-4-5", "openai/gpt-6.1-sol", "gemini/gemini-3-pro-preview"
PRICE = {"inputCostPerMillion": 2, "outputCostPerMillion": 10, "cacheReadCostPerMillion": 1, "contextWindow": 200_000}


def recorded(name):
    (path,) = RECORDINGS.glob(f"*/{name}.sse")
    return path.read_bytes()


def events(name):
    return [json.loads(data) for data in re.findall(rb"(?m)^data: (\{.*)", recorded(name))]


def claude_deltas(name, field):
    return "".join(event.get("delta", {}).get(field, "") for event in events(name))


def chat_deltas(name, field):
    return "".join(choice["delta"].get(field) or "" for event in events(name) for choice in event.get("choices", []))


def finished_items(name):
    return [event["item"] for event in events(name) if event["type"] == "response.output_item.done"]


@dataclass
class Replayed:
    """A conversation after its first turn, and the requests that it has sent."""

    chat: object
    result: object
    bodies: list

    def shown(self, kind):
        return [entry.text for entry in self.chat.view.lead.entries if entry.kind == kind]

    @property
    def calls(self):
        history = self.chat.engine.team.agents[LEAD].history.messages
        functions = [each["function"] for message in history for each in message.get("tool_calls", [])]
        return [(each["name"], json.loads(each["arguments"])) for each in functions]

    @property
    def usage(self):
        """Prompt, cached and completion tokens of each call that the provider counted."""
        counted = [each for each in self.chat.view.spends if not each.estimated]
        return [(each.prompt_tokens, each.cache_read_tokens, each.completion_tokens) for each in counted]

    async def next_request(self):
        await self.chat.ask("and then?")
        return self.bodies[-1]


@pytest.fixture
def replay(server, start, configure, monkeypatch):
    async def replay(model, backend, *names, price=PRICE, **options):
        provider = model.partition("/")[0]
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "a-key-for-tests")
        settings = price | {"options": {"retry_wait_min": 0.01}}
        address, paths = server.url, ["/v1/chat/completions"]
        if provider == "anthropic":
            address, paths = server.root, ["/v1/messages"]
        elif provider == "openai":
            paths, settings = ["/v1/responses"], settings | {"api": "responses"}
        elif provider == "gemini":
            paths = wires.gemini_paths(model)
        configure(model=model, apiBase=address, backend=backend, models={model: settings})
        bodies = wires.serve(server, paths, *map(recorded, names))
        chat = await start(**options)
        return Replayed(chat, await chat.ask("go"), bodies)

    return replay


def test_every_recording_is_replayed():
    source = Path(__file__).read_text()
    assert [path.name for path in RECORDINGS.glob("*/*.sse") if f'"{path.stem}"' not in source] == []


@both_backends
async def test_claude_calls_a_tool_without_arguments(replay, backend):
    run = await replay(CLAUDE, backend, "anthropic-tool-1", "anthropic-tool-2")
    assert run.result.answer == claude_deltas("anthropic-tool-2", "text")
    assert (run.calls, run.usage) == ([("updateIssueList", {})], [(565, 0, 48), (12, 0, 30)])
    assert run.result.total.cost == pytest.approx((577 * 2 + 78 * 10) / 1e6)
    (said, called), (answered,) = (message["content"] for message in run.bodies[1]["messages"][1:])
    assert (said["text"], called["input"]) == ("I'll update the issue list for you.", {})
    assert called["id"] == answered["tool_use_id"] == "toolu_01QE1WLsSVp5hy5Q3GmGTmjP"


@both_backends
async def test_claudes_thinking_is_shown_and_goes_back_signed(replay, backend):
    run = await replay(CLAUDE, backend, name := "anthropic-thinking-1", reasoning="high")
    thinking, signature, text = (claude_deltas(name, field) for field in ("thinking", "signature", "text"))
    assert (run.result.answer, run.shown("reasoning"), run.usage) == (text, [thinking], [(43, 0, 282)])
    assert (await run.next_request())["messages"][1]["content"] == [
        {"type": "thinking", "thinking": thinking, "signature": signature},
        {"type": "text", "text": text},
    ]


@both_backends
async def test_claudes_redacted_thinking_goes_back_as_it_came(replay, backend):
    run = await replay(CLAUDE, backend, name := "anthropic-redacted-1", reasoning="high")
    assert (run.result.answer, run.usage) == (claude_deltas(name, "text"), [(92, 0, 189)])
    first, second, _ = (event["content_block"] for event in events(name) if "content_block" in event)
    assert (await run.next_request())["messages"][1]["content"][:2] == [first, second]


@both_backends
async def test_claudes_last_count_of_the_prompt_is_the_true_one(replay, backend):
    run = await replay(CLAUDE, backend, "anthropic-late-usage-1")
    assert (run.result.answer, run.usage) == ("pong", [(61, 0, 2)])


@both_backends
async def test_claudes_refusal_is_reported_and_paid_for_once(replay, backend):
    run = await replay(CLAUDE, backend, "anthropic-refusal-1")
    assert re.search("refus|declin|filter", run.result.error)
    assert (len(run.bodies), run.usage) == (1, [(18, 0, 5)])


@both_backends
async def test_openais_encrypted_reasoning_goes_back_through_three_calls(replay, backend):
    names = "openai-encrypted-1", "openai-encrypted-2", "openai-encrypted-3", "openai-encrypted-4"
    run = await replay(GPT, backend, *names)
    assert run.result.answer == "The final result is **570**."
    assert [(name, given["a"]) for name, given in run.calls] == [("calculator", a) for a in (12, 19, 57)]
    assert run.usage == [(134, 0, 28), (221, 0, 26), (260, 0, 26), (299, 0, 12)]
    thought, called = finished_items(names[0])
    assert run.shown("reasoning") == [thought["summary"][0]["text"]]
    sent = run.bodies[-1]["input"][-7:]
    assert [item["type"] for item in sent] == ["reasoning", *["function_call", "function_call_output"] * 3]
    assert sent[1]["call_id"] == sent[2]["call_id"] == called["call_id"]
    # The last event seals the same reasoning anew, and either seal will do.
    sealed_again = events(names[0])[-1]["response"]["output"][0]
    assert sent[0]["encrypted_content"] in (thought["encrypted_content"], sealed_again["encrypted_content"])


@both_backends
async def test_openais_commentary_is_kept_apart_from_its_answer(replay, backend):
    run = await replay(GPT, backend, name := "openai-phase-1")
    assert run.usage == [(7112, 3072, 463)]
    assert run.result.total.cost == pytest.approx((4040 * 2 + 3072 * 1 + 463 * 10) / 1e6)
    if backend == "litellm":
        # This recording's deltas are cut short. litellm passes on only those, and the phases by their full lengths.
        assert run.result.answer.endswith("Here are a few **AI")
        return
    assert run.result.answer.startswith("Here are a few **AI")
    sent = [item for item in (await run.next_request())["input"] if item.get("role") == "assistant"]
    assert [item.get("phase") for item in sent] == ["commentary", "final_answer"]
    for item, whole in zip(sent, finished_items(name), strict=True):
        assert whole["content"][0]["text"] == text_of(item["content"])


@both_backends
async def test_a_spent_quota_fails_at_once(replay, backend):
    run = await replay(GPT, backend, "openai-quota-1")
    assert re.search("quota|credit", run.result.error)
    assert (len(run.bodies), run.result.total.cost) == (1, 0)


async def test_geminis_signature_goes_back_with_its_call(replay):
    run = await replay(GEMINI, "litellm", first := "gemini-signature-1", "gemini-signature-2")
    assert (run.result.answer, run.calls) == ("The capital of Mexico is Mexico City.", [("get_country", {})])
    assert run.usage == [(29, 0, 212), (257, 0, 8)]
    (signed,) = events(first)[0]["candidates"][0]["content"]["parts"]
    assert run.bodies[1]["contents"][1]["parts"][-1]["thoughtSignature"] == signed["thoughtSignature"]


@both_backends
async def test_deepseeks_reasoning_goes_back_with_its_call(replay, backend):
    run = await replay("deepseek/deepseek-reasoner", backend, first := "deepseek-tool-1", "deepseek-tool-2")
    assert run.result.answer == 'The word "strawberry" contains three "r"s.'
    assert (run.calls, run.usage) == ([("weather", {"location": "San Francisco"})], [(339, 320, 83), (18, 0, 219)])
    assert run.result.total.cost == pytest.approx((37 * 2 + 320 * 1 + 302 * 10) / 1e6)
    assert run.bodies[1]["messages"][-2]["reasoning_content"] == chat_deltas(first, "reasoning_content")


@both_backends
async def test_mistral_sends_a_call_whole_and_its_thinking_in_parts(replay, backend):
    run = await replay("mistral/magistral-medium-latest", backend, "mistral-tool-1", "mistral-tool-2")
    assert (run.result.answer, run.calls) == ("2 + 2 = 4", [("weather", {"location": "San Francisco"})])
    assert run.shown("reasoning") == ["The user is asking for 2+2. This is basic arithmetic. 2+2=4."]
    assert run.usage == [(124, 0, 22), (10, 0, 46)]
    called, answered = run.bodies[1]["messages"][-2:]
    assert called["tool_calls"][0]["id"] == answered["tool_call_id"] == "gSIMJiOkT"


@both_backends
async def test_xai_counts_reasoning_apart_and_states_its_cost(replay, backend):
    run = await replay("xai/grok-3-mini", backend, "xai-tool-1", "xai-tool-2", price={})
    assert (run.result.answer, run.calls) == ("Hello", [("weather", {"location": "San Francisco"})])
    assert run.usage == [(291, 290, 26 + 196), (12, 11, 1 + 290)]
    # xAI states costs in ticks, of which a dollar has ten thousand million.
    assert [each.cost for each in run.chat.view.spends] == pytest.approx([1330500e-10, 1466250e-10])


@both_backends
async def test_a_call_that_groq_could_not_validate_is_tried_again(replay, backend):
    names = "groq-tool-use-failed-1", "groq-tool-use-failed-2", "groq-tool-use-failed-3"
    run = await replay("groq/openai/gpt-oss-120b", backend, *names)
    assert (run.result.error, run.result.answer) == ("", "The tool returned the expected result for the valid call.")
    assert (run.calls, run.usage) == ([("get_something_by_name", {"name": "example"})], [(304, 0, 49), (339, 0, 58)])


@both_backends
async def test_openrouter_states_its_cost_and_gets_claudes_signature_back(replay, backend):
    run = await replay("openrouter/anthropic/claude-sonnet-4.5", backend, name := "openrouter-claude-1", price={})
    assert (run.result.answer, run.usage) == ("2 + 2 = 4", [(43, 0, 36)])
    assert run.shown("reasoning") == [thinking := chat_deltas(name, "reasoning")]
    assert run.result.total.cost == pytest.approx(0.000669)
    (detail,) = (await run.next_request())["messages"][-2]["reasoning_details"]
    assert detail["text"] == thinking
    assert f'"{detail["signature"]}"'.encode() in recorded(name) and len(detail["signature"]) > 100


@both_backends
async def test_an_error_at_the_end_of_openrouters_stream_is_reported(replay, backend):
    run = await replay("openrouter/minimax/minimax-m2:free", backend, "openrouter-error-1", price={})
    assert "Token limit reached" in run.result.error
    assert len(run.bodies) == 1
