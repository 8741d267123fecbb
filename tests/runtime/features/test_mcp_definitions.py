"""Names, schemas and content that servers really send."""

import base64
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from bandstand.runtime.features.mcp.content import call_result
from bandstand.runtime.features.mcp.naming import LOADER, public_name
from bandstand.runtime.features.mcp.schemas import UnusableToolError, mend_tool
from bandstand.runtime.features.mcp.spec import ServerSpec
from support.mcp_plain import PNG

WORDS = st.sampled_from(["a", "b", "a_b", "a.b", "a b", "b_a", "a_", "_b", "é", "load", "tools", "x" * 40, "x" * 41])
KEYWORDS = "type properties items anyOf allOf oneOf required $ref enum minimum minLength additionalProperties x"
LEAVES = st.sampled_from([None, True, -1, 2, 0.5, "object", "array", "int", "#", "#/properties/x", "x", ""])
ANYTHING = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner)
)


def mended(schema):
    return mend_tool({"name": "t", "inputSchema": schema}).parameters


@given(st.sets(WORDS, min_size=1), st.sets(WORDS, min_size=1))
def test_no_two_tools_share_a_name(servers, tools):
    names = [public_name(server, tool, servers) for server in servers for tool in tools]
    assert len({*names, LOADER}) == len(names) + 1
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


@given(ANYTHING)
def test_any_parameter_becomes_a_valid_schema(part):
    Draft202012Validator.check_schema(mended({"properties": {"x": part}}))


def test_references_are_written_out_and_a_cycle_ends():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "far": {"$ref": "other.json#/a"}}}
    schema = mended({"properties": {"head": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}})
    assert schema["properties"]["head"] == {"type": "object", "properties": {"next": {"type": "object"}, "far": {}}}


def test_alternatives_at_the_top_become_optional_parameters():
    schema = mended({"oneOf": [{"properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]})
    assert (schema["type"], list(schema["properties"]), schema["required"]) == ("object", ["a", "b"], [])


def test_references_that_multiply_are_refused():
    levels = {str(at): {"properties": {name: {"$ref": f"#/$defs/{at + 1}"} for name in "abcdef"}} for at in range(30)}
    with pytest.raises(UnusableToolError, match="limit"):
        mended({"$ref": "#/$defs/0", "$defs": levels})


def test_a_structured_result_is_not_repeated():
    result = call_result({"content": [{"type": "text", "text": '{"a":  1}'}], "structuredContent": {"a": 1}})
    assert (json.loads(result.text), result.value, result.untrusted) == ({"a": 1}, {"a": 1}, True)


def test_what_a_provider_would_refuse_is_left_out_and_named():
    blocks = [
        {"type": "image", "data": base64.b64encode(b"<svg/>").decode(), "mimeType": "image/png"},
        {"type": "image", "data": "a", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        *[{"type": "image", "data": PNG, "mimeType": "image/png"}] * 9,
    ]
    result = call_result({"content": blocks})
    assert (len(result.images), result.text.count("[Left out")) == (8, 4)


def test_the_manual_lists_every_key_of_an_entry():
    page = (Path(__file__).parents[3] / "docs" / "mcp.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == [key.alias for key in ServerSpec.model_fields.values()]
