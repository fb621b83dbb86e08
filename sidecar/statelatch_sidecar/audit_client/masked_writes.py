"""Keeps a correction from wiping a masked value by accident.

A write replaces a whole top-level field. The person who types it cannot see the field's masked
parts, and so cannot see that the new value leaves them out.
"""

from collections.abc import Iterator

from statelatch_sidecar.audit_client.changes import member_path
from statelatch_sidecar.domain.values import EACH, REDACTED, Json, Secrets, within

# Stands for a member that the new value leaves out. None is an explicit `null`.
_ABSENT = object()


def masked_loss(field: str, current: Json, new: Json) -> str | None:
    """Return why a write must be refused, or None if it wipes no masked value by accident.

    `current` is the field's value as it is shown, with its masks. Each masked part needs a new
    value, or an explicit `null` for that part or for a value around it.
    """
    path = next(_wiped_paths(field, current, new), None)
    if path is None:
        return None
    problem = f"`{path}` holds a masked value, which this write would wipe"
    if path == field:
        return f"{problem}; give its new value, or clear the field"
    return f"{problem}; give its new value, write null for it, or first clear the field"


def unseen_loss(field: str, secrets: Secrets, new: Json, *, merge: bool = False) -> str | None:
    """Return what `masked_loss` would, for a map that is too large to show.

    Each secret part of its type, in `secrets`, is taken to hold a value.
    """
    if merge:
        return masked_loss(field, _masks(secrets, new), new) if secrets else None
    if not secrets or new is None:
        return None
    problem = f"`{field}` is too large to show, and this write would wipe its masked values"
    return f"{problem}; write single entries with `set --merge`, or first clear the field"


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
