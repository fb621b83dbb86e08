"""Offered actions as each vendor's tools, and as one schema for a model that writes JSON."""

from collections.abc import Callable, Iterable
from enum import StrEnum, auto
from typing import NamedTuple

from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action
from statelatch_sidecar.prompting.schemas import Schema, note

_ASSESSMENT = {
    "type": "string",
    "description": "What could go wrong with this call, and why it is right all the same.",
}
_COMMON = "type description enum properties required items pattern minimum maximum"
_COMMON += " minItems maxItems minLength maxLength"
# Anthropic and MCP take any JSON Schema.
_OPENAI = frozenset(
    f"{_COMMON} additionalProperties format exclusiveMinimum exclusiveMaximum".split()
)
_GEMINI = frozenset(f"{_COMMON} minProperties maxProperties".split())


class ToolFormat(StrEnum):
    OPENAI = auto()
    ANTHROPIC = auto()
    GEMINI = auto()
    MCP = auto()


class Offer(NamedTuple):
    action: Action
    # Narrowed by its `choices`.
    params: Schema
    # Those of its examples that the choices permit.
    examples: tuple[Schema, ...]


def tool(offer: Offer, form: ToolFormat) -> Schema:
    action, params = offer.action, offer.params
    if action.high_risk:
        properties = {**params.get("properties", {}), RISK_ASSESSMENT: _ASSESSMENT}
        required = [*params.get("required", ()), RISK_ASSESSMENT]
        params = params | {"properties": properties, "required": required}
    about = {"name": action.name} | (
        {"description": action.description} if action.description else {}
    )
    match form:
        case ToolFormat.OPENAI:
            return {
                "type": "function",
                "function": about | {"parameters": _within(params, _fits_openai)},
            }
        case ToolFormat.ANTHROPIC:
            return about | {"input_schema": params}
        case ToolFormat.GEMINI:
            # It refuses an object with no properties.
            return about | (
                {"parameters": _within(params, _fits_gemini)} if params.get("properties") else {}
            )
        case ToolFormat.MCP:
            return about | {"inputSchema": params, "annotations": {"readOnlyHint": action.lookup}}


def output_schema(offers: Iterable[Offer]) -> Schema:
    branches, examples = [], []
    for action, params, own_examples in offers:
        properties = {"action": {"type": "string", "enum": [action.name]}, "params": params}
        properties |= {RISK_ASSESSMENT: _ASSESSMENT} if action.high_risk else {}
        described = {"description": action.description} if action.description else {}
        closed = {"required": list(properties), "additionalProperties": False}
        branches.append({"type": "object", **described, "properties": properties, **closed})
        assessed = {RISK_ASSESSMENT: "…"} if action.high_risk else {}
        examples += [{"action": action.name, "params": own, **assessed} for own in own_examples]
    return {"anyOf": branches} | ({"examples": examples} if examples else {})


def _fits_openai(schema: Schema, key: str) -> bool:
    return key in _OPENAI and not (key == "format" and schema[key] == "uri")


def _fits_gemini(schema: Schema, key: str) -> bool:
    return key in _GEMINI and not (key == "enum" and schema["type"] != "string")


def _within(schema: Schema, fits: Callable[[Schema, str], bool]) -> Schema:
    """The schema in a vendor's subset. A keyword outside that becomes part of its description."""
    kept = {key: value for key, value in schema.items() if fits(schema, key)}
    for key, value in schema.items():
        if key not in kept and value is not False:
            note(kept, f"Rule: {key} {json_text(value)}.")
    if "properties" in kept:
        kept["properties"] = {
            name: _within(inner, fits) for name, inner in kept["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if isinstance(kept.get(key), dict):
            kept[key] = _within(kept[key], fits)
    return kept
