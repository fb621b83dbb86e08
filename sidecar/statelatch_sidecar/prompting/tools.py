"""Offered actions as each vendor's tools, and as one schema for a model that writes JSON."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action, Policy
from statelatch_sidecar.prompting.schemas import Schema, note

_ASSESSMENT = {
    "type": "string",
    "description": "What could go wrong with this call, and why it is right all the same.",
}
# The keywords of JSON Schema that OpenAI and Gemini take. Anthropic and MCP take any.
_COMMON = {"type", "description", "enum", "properties", "required", "items", "pattern", "nullable"}
_COMMON |= {"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength"}
_OPENAI = _COMMON | {"additionalProperties", "format", "exclusiveMinimum", "exclusiveMaximum"}
_GEMINI = _COMMON | {"minProperties", "maxProperties"}


class ToolFormat(StrEnum):
    """The API whose list of tools a prompt is written for."""

    OPENAI = auto()
    ANTHROPIC = auto()
    GEMINI = auto()
    MCP = auto()


# MCP takes every name that a policy can give an action.
_NAMES = {
    ToolFormat.OPENAI: re.compile(r"[\w-]{1,64}"),
    ToolFormat.ANTHROPIC: re.compile(r"[\w-]{1,64}"),
    ToolFormat.GEMINI: re.compile(r"[\w.-]{1,64}"),
}


@lru_cache(maxsize=64)
def refused_name(policy: Policy, form: ToolFormat) -> str | None:
    """Return an action whose name would make the vendor refuse the whole list of tools."""
    pattern = _NAMES.get(form)
    return next((name for name in policy.actions if pattern and not pattern.fullmatch(name)), None)


class Offer(NamedTuple):
    """An action as one session's model is shown it."""

    action: Action
    # Narrowed by its `choices`.
    params: Schema
    # Those of its examples that the choices permit.
    examples: tuple[Schema, ...]


def tool(offer: Offer, form: ToolFormat) -> Schema:
    """Return an offer as a tool's definition in a vendor's format."""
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
            parameters = _with_null_types(_within(params, _fits_openai))
            # Left unsaid, the Responses API turns strict mode on, which requires every param.
            function = about | {"parameters": parameters, "strict": False}
            return {"type": "function", "function": function}
        case ToolFormat.ANTHROPIC:
            return about | {"input_schema": _with_null_types(params)}
        case ToolFormat.GEMINI:
            # It requires a description.
            return {"description": action.name} | about | _gemini_parameters(params)
        case ToolFormat.MCP:
            hints = {"readOnlyHint": action.lookup}
            return about | {"inputSchema": _with_null_types(params), "annotations": hints}


def output_schema(offers: Iterable[Offer]) -> Schema:
    """Return the schema of a model's whole output: a call of any one of the offers."""
    branches, examples = [], []
    for action, params, own_examples in offers:
        name = {"type": "string", "enum": [action.name]}
        properties = {"action": name, "params": _with_null_types(params)}
        properties |= {RISK_ASSESSMENT: _ASSESSMENT} if action.high_risk else {}
        described = {"description": action.description} if action.description else {}
        closed = {"required": list(properties), "additionalProperties": False}
        branches.append({"type": "object", **described, "properties": properties, **closed})
        assessed = {RISK_ASSESSMENT: "…"} if action.high_risk else {}
        examples += [{"action": action.name, "params": own, **assessed} for own in own_examples]
    return {"anyOf": branches} | ({"examples": examples} if examples else {})


def _gemini_parameters(params: Schema) -> Schema:
    """Return the params under `parameters`, or under `parametersJsonSchema` where they need it.

    `parameters` has no way to say a map, untyped JSON, or an object with no properties.
    """
    if not params["properties"] and params.get("additionalProperties") is False:
        return {}
    if _lists_its_properties(params):
        return {"parameters": _within(params, _fits_gemini)}
    return {"parametersJsonSchema": _with_null_types(_within(params, _fits_gemini_json))}


def _lists_its_properties(schema: Schema) -> bool:
    schema = schema.get("items", schema)
    inner = schema.get("properties", {}).values()
    if schema.get("type", "object") != "object":
        return True
    is_open = schema.get("additionalProperties") is True
    return bool(inner) and not is_open and all(map(_lists_its_properties, inner))


def _fits_gemini_json(schema: Schema, key: str) -> bool:
    return key == "additionalProperties" or _fits_gemini(schema, key)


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
    return _map_inner(kept, lambda inner: _within(inner, fits))


def _with_null_types(schema: Schema) -> Schema:
    """The schema with each `nullable` as JSON Schema says it. `anyOf` leaves an `enum` as it is."""
    schema = _map_inner(schema, _with_null_types)
    if not schema.pop("nullable", False):
        return schema
    described = {"description": schema.pop("description")} if "description" in schema else {}
    return {"anyOf": [schema, {"type": "null"}], **described}


def _map_inner(schema: Schema, convert: Callable[[Schema], Schema]) -> Schema:
    """A copy of the schema, with each schema directly within it converted."""
    copy = dict(schema)
    if "properties" in copy:
        copy["properties"] = {name: convert(inner) for name, inner in copy["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(copy.get(key), dict):
            copy[key] = convert(copy[key])
    return copy
