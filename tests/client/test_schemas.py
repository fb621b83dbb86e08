"""What a model is shown of a tool, by the adapters and the gateway alike."""

from statelatch._schemas import merged, with_nulls

TOOL = {
    "type": "object",
    "properties": {"cents": {"type": "number", "description": "How much."}, "note": True},
    "required": ["cents"],
    "additionalProperties": False,
}


def test_typed_params_take_only_the_tools_words():
    fields = {"cents": {"type": "integer"}, "note": {"type": "string"}}
    policy = {"type": "object", "properties": fields, "additionalProperties": False}
    described = fields | {"cents": {"type": "integer", "description": "How much."}}
    assert merged(policy, TOOL) == policy | {"properties": described}


def test_untyped_params_take_the_tools_schema_and_keep_the_assessment():
    assert merged({"type": "object", "properties": {}}, TOOL) == TOOL
    assessment = {"risk_assessment": {"type": "string"}}
    schema = merged({"properties": assessment, "required": ["risk_assessment"]}, TOOL)
    assert schema["properties"] == TOOL["properties"] | assessment
    assert schema["required"] == ["cents", "risk_assessment"]


def test_null_is_offered_only_where_the_tool_may_take_it():
    text = {"type": "string"}
    either = {"anyOf": [text, {"type": "null"}]}
    policy = {"properties": {"a": either, "b": either}, "additionalProperties": False}
    tool = {"properties": {"a": text, "b": {"type": ["string", "null"]}}}
    assert merged(policy, tool)["properties"] == {"a": text, "b": either}
    strict = with_nulls(merged(policy, tool))["properties"]
    assert strict["a"] == either
