"""The wire formats of the `direct` backend. Each turns a history into a request, and events into chunks."""

from bandstand.runtime.llm.formats import anthropic_messages, chat_completions, openai_responses
from bandstand.runtime.llm.formats.base import WireFormat

# By the name that `models.<name>.api` gives in the settings.
FORMATS: dict[str, WireFormat] = {
    "chat": chat_completions.FORMAT,
    "messages": anthropic_messages.FORMAT,
    "responses": openai_responses.FORMAT,
}
