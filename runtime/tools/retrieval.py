"""Reading the rest of a long result."""

from bandstand.runtime.base.display import Display
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.files import Count
from bandstand.runtime.tools.tool import tool

# Characters kept free in a result for the note that says where to read on.
_ROOM_FOR_NOTE = 200


@tool(Risk.READ)
def retrieve_tool_result(context: ToolContext, id: str, offset: Count = 0) -> ToolResult:
    """Read a result that was shortened, from a character offset."""
    text = context.bench.results.get(id)
    if text and offset >= len(text):
        raise ToolError(f"The result has only {len(text):,} characters.")
    end = min(len(text), offset + context.limit - _ROOM_FOR_NOTE)
    summary = f"characters {offset:,}–{end:,} of {len(text):,}"
    more = f"\n[{summary}; read on with offset={end}]" if end < len(text) else ""
    return ToolResult(text[offset:end] + more, display=Display(summary=summary), value=text[offset:], whole=True)
