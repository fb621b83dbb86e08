"""What a model is shown of a tool, by the adapters and the gateway alike."""

from statelatch._schemas import merged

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
