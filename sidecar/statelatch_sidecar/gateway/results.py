"""What a tool's result means to the sidecar, and what the sidecar's answers mean to the model."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mcp import types
from mcp.shared.exceptions import MCPError

from statelatch import Decision, Execution, Grant
from statelatch._payloads import attachment_text
from statelatch.v1.agent_service_pb2 import ReportResponse
from statelatch.v1.decision_pb2 import EFFECT_WARN
from statelatch_sidecar.gateway.messages import Payload

_UNREPORTED = (
    "`{}` was called, but its output is withheld, because the sidecar could not check it. "
    "Do not repeat the call; tell the user."
)


class NoEffectRule(NamedTuple):
    """A pattern for the errors that, by the operator's word, a tool gives before any effect."""

    # `*` stands for every tool.
    tool: str
    pattern: re.Pattern[str]


def had_no_effect(rules: Sequence[NoEffectRule], tool: str, error: str) -> bool:
    return any(rule.tool in ("*", tool) and rule.pattern.search(error) for rule in rules)


def result_text(result: types.CallToolResult) -> str:
    """Return the text that the policy reads: structured content, else text, else block types."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    text, value = "\n".join(texts), result.structured_content
    if value is None or (result.is_error and texts):
        return text if texts else " ".join(f"[{block.type}]" for block in result.content)
    # Python servers wrap a string or a list this way. Left wrapped, "Error: …" would slip past
    # the policy's `failed_when`. A real object of that form is repeated in the text.
    if isinstance(value, dict) and value.keys() == {"result"} and _parsed(text) != value:
        value = value["result"]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def other_text(result: Payload, reported_text: str) -> str:
    """Return the text of a result that the policy does not read, for the sidecar to screen."""
    return "\n".join(text for text in _all_texts(result) if text != reported_text)


def error_data(error: BaseException) -> str:
    """Return the `data` of a server's protocol error as JSON, for the sidecar to screen."""
    return json.dumps(error.data, ensure_ascii=False) if isinstance(error, MCPError) else ""


def _all_texts(value: Any) -> Iterator[str]:
    """Yield a payload's strings, and a server's own objects as JSON. Images are left out."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from _all_texts(element)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key in ("structuredContent", "_meta"):
                yield json.dumps(member, ensure_ascii=False)
            elif key in ("data", "blob") and isinstance(member, str):
                yield attachment_text(member)
            else:
                yield from _all_texts(member)


def reported(
    result: types.CallToolResult, grant: Grant, reply: ReportResponse | None
) -> types.CallToolResult:
    """Return what the model may see of a server's result. `reply` is None if the report failed.

    A masked result is built anew, since any block of the server's, or its `_meta`, may repeat a
    secret.
    """
    if reply is None:
        return _error(_UNREPORTED.format(grant.action)) if grant.screened else result
    if not reply.HasField("masked_text"):
        return result
    findings = [finding for finding in reply.findings if not finding.shadow]
    text = "\n".join([reply.masked_text, *(finding.message for finding in findings)])
    refused = reply.conflict or any(finding.effect != EFFECT_WARN for finding in findings)
    if result.is_error or refused:
        return _error(text)
    return _success(text, None if result.structured_content is None else reply.masked_text)


def withholds_error(grant: Grant, reply: ReportResponse | None) -> bool:
    """Return whether a protocol error must stay from the host, since it may quote a secret."""
    return grant.screened and (reply is None or reply.HasField("masked_text"))


def nothing_done(why: str) -> types.CallToolResult:
    return _error(f"Nothing was done: {why}. Tell the user, or try again later.")


def unfinished(why: str) -> types.CallToolResult:
    return _error(f"The call did not finish: {why}.")


def unknown(action: str, why: str) -> types.CallToolResult:
    next_step = "Do not repeat the call; tell the user that a person must look into it."
    return _error(f"Nobody knows whether `{action}` ran: {why}. {next_step}")


def not_granted(decision: Decision) -> types.CallToolResult:
    if decision.reason == "NO_BACKEND":
        return _error(f"Nothing was done: no server has the tool `{decision.action}`.", decision)
    if decision.verdict != "review":
        return _error(decision.message, decision)
    return _error(_waiting(decision), decision)


def behind_review(decision: Decision) -> types.CallToolResult:
    """Return a `BUSY` denial of an action that has had a review with other arguments.

    A model that has heard of a person's edit may send the new params, which claim nothing.
    """
    next_step = (
        f"To finish an earlier call of `{decision.action}` that needed approval, make that call "
        "again with its first arguments. Any change that a person made is then applied."
    )
    return _error(f"{decision.message} {next_step}", decision)


def with_edit_note(result: types.CallToolResult, grant: Grant) -> types.CallToolResult:
    """Return a granted call's result, followed by how a person changed its params, if one did."""
    if not grant.edit_note:
        return result
    content = list(result.content)
    if not content and result.structured_content is not None:
        # A host falls back on structured content only when there are no blocks.
        text = json.dumps(result.structured_content, ensure_ascii=False)
        content.append(types.TextContent(text=text))
    content.append(types.TextContent(text=grant.edit_note))
    return result.model_copy(update={"content": content})


def executed(execution: Execution) -> types.CallToolResult:
    if execution.outcome is None:
        return not_granted(execution.decision)
    if execution.text is None:
        return _error(execution.message, execution.decision)
    return _success(execution.message, execution.text)


def _waiting(decision: Decision) -> str:
    """Return what a call under review waits for, and what the model should do.

    The sidecar's own wording is for a host that claims the grant, and forbids a second call.
    """
    review, again = f"review {decision.decision_id}", "make the call again with the same arguments"
    if decision.approved:
        return (
            f"Nothing was done: this call is approved ({review}), but the agent is paused. "
            f"Tell the user so. Once a person has resumed the agent, {again}."
        )
    if decision.awaits_user:
        who = (
            f"the user must approve this call ({review}) in their application, "
            "and telling you is no approval"
        )
    else:
        who = f"a reviewer must approve this call ({review})"
    reasons = [finding.message for finding in decision.findings if not finding.shadow]
    next_step = f"Nothing was done: {who}. Tell the user so. Once it is approved, {again}."
    return " ".join([*reasons, next_step])


def _success(text: str, structured_json: str | None) -> types.CallToolResult:
    result = types.CallToolResult(content=[types.TextContent(text=text)])
    if structured_json and isinstance(value := _parsed(structured_json), dict):
        result.structured_content = value
    return result


def _error(text: str, decision: Decision | None = None) -> types.CallToolResult:
    """Return an error as a tool's result, since a protocol error may never reach the model."""
    meta = None
    if decision is not None:
        about = {"id": decision.decision_id, "verdict": decision.verdict, "reason": decision.reason}
        meta = {"statelatch/decision": about}
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta=meta)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
