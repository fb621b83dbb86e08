"""The templates' environment. Every value is escaped, and no template marks one as safe."""

import json
import re
import time
import uuid
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from google.protobuf.timestamp_pb2 import Timestamp
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request

from statelatch_sidecar.audit_client.changes import CellChange, cell_path
from statelatch_sidecar.audit_client.decision_lists import NO_ACTION
from statelatch_sidecar.audit_client.origins import describe_origin, noun_of
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.console import card_answers, card_status, confusables, typed_forms, wording
from statelatch_sidecar.domain.formatting import count, duration
from statelatch_sidecar.domain.values import REDACTED
from statelatch_sidecar.policy.expressions.display import as_words


def render(template: str, request: Request, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(path=request.url.path, **values)


def link(path: str, /, **query: object) -> str:
    """Return a page's address. Ids go in the query, because an id may hold a slash or be `..`."""
    # The empty text is a key that a map may have.
    kept = {name: v for name, v in query.items() if v or (name, v) == ("key", "")}
    given = urlencode(kept)
    return f"{path}?{given}" if given else path


def sentence(message: str) -> str:
    """Return an error's message with a capital and a full stop."""
    return message[:1].upper() + message[1:] + "." * (not message.endswith("."))


def _field_link(session_id: str, change: CellChange, at: int) -> str:
    place = {"entity": change.entity, "field": change.field, "key": change.key}
    return link("/field", session=session_id, **place, at=at)


def _decisions_link(start_s: int, length_s: int = 0, **filters: str) -> str:
    """Return the address of the decisions from a time on, for so long or with no end."""
    since, until = (_moment(s).strftime("%Y-%m-%dT%H:%M") for s in (start_s, start_s + length_s))
    return link("/decisions", **filters, since=since, until=until if length_s else "")


def _shared_changes(record: AuditRecord, keys: dict[str, str]) -> list[CellChange]:
    """Return a record's changes to the entities that are shared by these keys."""
    return [c for c in record.body.changes if keys.get(c.entity) == c.shared_key]


def _member_changes(changes: list[CellChange]) -> list[tuple[CellChange, str, Any, Any]]:
    return [(change, *member) for change in changes for member in change.members()]


def _in_a_line(value: Any, *, inner: bool = False) -> str:
    """Return a value as one compact line, for lists. A review lays its values out in full."""
    if isinstance(value, dict):
        text = ", ".join(f"{name}: {_in_a_line(v, inner=True)}" for name, v in value.items())
        return f"({text})" if inner else text
    if isinstance(value, list):
        return f"[{', '.join(_in_a_line(element, inner=True) for element in value)}]"
    return value if isinstance(value, str) else json.dumps(value)


def _visible(value: object) -> object:
    """Make invisible characters show in any text that a template prints."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return confusables.visible(str(value)) if is_text else value


def _prose(message: str) -> Markup:
    """Return a sidecar's message as HTML, with each name in backticks as code."""
    parts = re.split(r"`([^`\n]+)`", confusables.visible(message))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


def _moment(value: Timestamp | str | float) -> datetime:
    if isinstance(value, Timestamp):
        return value.ToDatetime(UTC)
    if isinstance(value, str):
        return datetime.fromisoformat(value)
    return datetime.fromtimestamp(value, UTC)


def _seconds_ahead(value: Timestamp | str) -> int:
    return int(_moment(value).timestamp() - time.time())


def _ago(value: Timestamp | str) -> str:
    seconds = -_seconds_ahead(value)
    if seconds >= 2 * 86_400:
        return f"{seconds // 86_400} days ago"
    return "just now" if seconds < 60 else f"{duration(seconds)} ago"


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        ago=_ago,
        counted=count,
        duration=duration,
        grouped="{:,}".format,
        in_a_line=_in_a_line,
        passes_for_latin=confusables.passes_for_latin,
        moment=_moment,
        parsed=lambda text: json.loads(text or "null"),
        percent=lambda share: f"{round(share * 100, 1):g}%",
        as_words=as_words,
        prose=_prose,
        seconds_ahead=_seconds_ahead,
        # For a form's values, which must come back as they were.
        verbatim=escape,
    )
    environment.globals.update(
        REDACTED=REDACTED,
        NO_ACTION=NO_ACTION,
        cell_path=cell_path,
        decisions_link=_decisions_link,
        describe_origin=describe_origin,
        edit_form=card_answers.edit_form,
        field_link=_field_link,
        link=link,
        member_changes=_member_changes,
        new_request_id=lambda: uuid.uuid4().hex,
        noun_of=noun_of,
        result_form=card_answers.result_form,
        secret_names=typed_forms.secret_names,
        card_status=card_status,
        shared_changes=_shared_changes,
        wording=wording,
    )
    return environment


_ENVIRONMENT = _environment()
