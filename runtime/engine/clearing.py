"""Making room in the window without a summary, by putting old tool output aside."""

from collections.abc import Mapping, Sequence

from bandstand.runtime.llm.messages import ChatMessage, message_tokens, new_id
from bandstand.runtime.store.results import ResultStore

# The newest results stay, up to this share of the window.
KEPT_SHARE = 0.15
# A smaller result is hardly longer than the note that would replace it.
SMALLEST_TOKENS = 150
NOTE_TOKENS = 40
# These results are instructions, decisions or a subagent's work, which the agent must keep in mind.
_NEVER_CLEARED = ("load_skill", "ask_user_question", "manage_todos", "wait_subagents", "view_memory")


def clearable(messages: Sequence[ChatMessage], window: int) -> list[int]:
    """The indices of the old, long results. Those that the model has yet to read are never among them."""
    tools = {call["id"]: call["function"]["name"] for each in messages for call in each.get("tool_calls", [])}
    last_reply = max((at for at, each in enumerate(messages) if each["role"] == "assistant"), default=0)
    found, room = [], KEPT_SHARE * window
    for at in reversed(range(len(messages))):
        message = messages[at]
        if message["role"] != "tool":
            continue
        tokens, tool = message_tokens(message), tools.get(message["tool_call_id"])
        room -= tokens
        # The store keeps only text, so a picture can be had again only from a file.
        can_be_fetched = tool == "read_file" or not message.get("images")
        if room < 0 and at < last_reply and tokens >= SMALLEST_TOKENS and can_be_fetched and tool not in _NEVER_CLEARED:
            found.append(at)
    return found[::-1]


def put_aside(results: Mapping[int, ChatMessage], store: ResultStore) -> dict[int, ChatMessage]:
    """Store each result, and return the note that takes its place. This blocks."""
    notes: dict[int, ChatMessage] = {}
    for at, result in results.items():
        if result.get("images"):
            how = "Read the file again to see it."
        else:
            how = f'retrieve_tool_result(id="{store.keep(result["content"])}") returns it as it was.'
        # The note has an id of its own, so that an undo to an earlier turn brings the result back.
        notes[at] = {
            "role": "tool",
            "id": new_id(),
            "tool_call_id": result["tool_call_id"],
            "content": f"[Cleared to save room. {how}]",
        }
    return notes
