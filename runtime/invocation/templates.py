"""t-strings as prompts: `t"Sort {data}"` becomes the text "Sort `data`" and the input `data`."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

_CONVERSIONS = {"r": repr, "s": str, "a": ascii}


def is_template(value: object) -> bool:
    return (type(value).__module__, type(value).__name__) == ("string.templatelib", "Template")


def with_templates_expanded(inputs: Mapping[str, Any]) -> dict[str, Any]:
    expanded = dict(inputs)
    for name, value in inputs.items():
        if is_template(value):
            expanded[name] = "".join(part if isinstance(part, str) else _mention(part, expanded) for part in value)
    return expanded


def _mention(part: Any, inputs: dict[str, Any]) -> str:
    """The text that stands for one interpolation. Its value is added to `inputs`, under the name in that text."""
    if part.conversion or part.format_spec:  # As in `{x!r}` or `{x:.2f}`, which ask for text in place.
        return format(_CONVERSIONS[part.conversion](part.value) if part.conversion else part.value, part.format_spec)
    stem = part.expression.strip()
    if not stem.isidentifier():
        stem = re.sub(r"\W+", "_", stem).strip("_")[:40]
    if not stem.isidentifier() or keyword.iskeyword(stem):
        stem = "value"
    name, number = stem, 1
    while name in inputs and inputs[name] is not part.value:
        number += 1
        name = f"{stem}_{number}"
    inputs[name] = part.value
    if is_template(part.value):
        inputs[name] = "".join(each if isinstance(each, str) else _mention(each, inputs) for each in part.value)
    return f"`{name}`"
