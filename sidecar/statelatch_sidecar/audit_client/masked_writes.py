"""Keeps a correction from wiping a masked value by accident.

A write replaces a whole top-level field. The person who types it cannot see the field's masked
parts, and so cannot see that the new value leaves them out.
"""

import json
from collections.abc import Iterator

from statelatch.v1.session_pb2 import Entity
from statelatch_sidecar.audit_client.changes import member_path
from statelatch_sidecar.domain.values import EACH, REDACTED, Json, Secrets, within

# Stands for a member that the new value leaves out. None is an explicit `null`.
_ABSENT = object()


def masked_loss(
    stored: Entity,
    field: str,
    new: Json,
    map_secrets: Secrets | None = None,
    *,
    merge: bool = False,
) -> str | None:
    """Return why a write must be refused, or None if it wipes no masked value by accident.

    Each masked part of the stored field needs a new value, or an explicit `null` for that part or
    for a value around it. `map_secrets` has the secret parts of the field's type, if that is a map.
    """
    current = json.loads(stored.value_json).get(field)
    if field in stored.omitted_fields and map_secrets and new is not None:
        if not merge:
            problem = f"`{field}` is too large to show, and this write would wipe its masked values"
            return f"{problem}; write single entries with `set --merge`, or first clear the field"
        # Nothing of the map is shown, so each secret part is taken to hold a value.
        current = _masks(map_secrets, new)
    elif merge and map_secrets is not None and isinstance(current, dict) and isinstance(new, dict):
        # A merge keeps the entries that it does not name.
        current = {key: current[key] for key in new if key in current}
    path = next(_wiped_paths(field, current, new), None)
    if path is None:
        return None
    problem = f"`{path}` holds a masked value, which this write would wipe"
    if path == field:
        return f"{problem}; give its new value, or clear the field"
    return f"{problem}; give its new value, write null for it, or first clear the field"


def _masks(secrets: Secrets, new: Json) -> Json:
    """Return how a value would be shown that has the keys of `new`, and every secret part."""
    if () in secrets:
        return REDACTED
    if isinstance(new, list):
        return [_masks(within(secrets, EACH), element) for element in new] or REDACTED
    members = new if isinstance(new, dict) else {}
    keys = [key for first, *_ in secrets for key in (members if first == EACH else [first])]
    return {key: _masks(within(secrets, key), members.get(key)) for key in keys} or REDACTED


def _wiped_paths(path: str, current: Json, new: Json) -> Iterator[str]:
    if new is None:
        return
    if current == REDACTED and new in (_ABSENT, REDACTED, "", [], {}):
        yield path
    elif isinstance(current, dict):
        members = new if isinstance(new, dict) else {}
        for key, member in current.items():
            yield from _wiped_paths(member_path(path, key), member, members.get(key, _ABSENT))
    elif isinstance(current, list):
        elements = dict(enumerate(new)) if isinstance(new, list) else {}
        for index, element in enumerate(current):
            yield from _wiped_paths(f"{path}[{index}]", element, elements.get(index, _ABSENT))
