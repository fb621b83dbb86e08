"""A person's edit of the params under review: reading it, and telling the model of it."""

from collections.abc import Iterator

from statelatch_sidecar.domain.decision import Decision
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.values import (
    EACH,
    REDACTED,
    Json,
    Secrets,
    canonical,
    json_text,
    masked,
    within,
)
from statelatch_sidecar.formats.strict_json import JsonError, exact_text, parse_json, plain

_LISTED_CHANGES = 20
_QUOTED_CHARACTERS = 200
_ABSENT = object()


def edited_params(params_json: str, shown: Decision) -> str:
    """Return an edit as JSON text, with the true value of each secret that was left masked."""
    try:
        edited = parse_json(params_json)
    except JsonError as error:
        raise CallError(Cause.INVALID_REQUEST, f"`params_json` is refused: {error}") from None
    if not isinstance(edited, dict):
        raise CallError(Cause.INVALID_REQUEST, "`params_json` must be a JSON object")
    return exact_text(_unmasked(edited, shown.params, shown.secrets))


def edit_note(proposed: Decision, params: Json, secrets: Secrets) -> str:
    """Return what the model is told of params that differ from those that it proposed."""
    changes = list(_changes("", proposed.params, params, (*proposed.secrets, *secrets)))
    if len(changes) > _LISTED_CHANGES:
        changes[_LISTED_CHANGES:] = [f"and {len(changes) - _LISTED_CHANGES} more"]
    if not changes:
        return ""
    return f"A person changed this call before approving it: {'; '.join(changes)}."


def _unmasked(edited: Json, true: Json, secrets: Secrets) -> Json:
    if not secrets:
        return edited
    if canonical(plain(edited)) == canonical(masked(true, secrets)):
        return true
    if isinstance(edited, dict) and isinstance(true, dict) and () not in secrets:
        return {key: _unmasked(edited[key], true.get(key), within(secrets, key)) for key in edited}
    if json_text(REDACTED) in exact_text(edited):
        # In a list that has changed, nothing says which secret a mask stood for.
        places = "in a list that it changes, inside a secret, or where no secret was"
        message = f"the edit has `{REDACTED}` {places}"
        raise CallError(Cause.INVALID_REQUEST, f"{message}; give the values themselves")
    return edited


def _changes(path: str, old: Json, new: Json, secrets: Secrets) -> Iterator[str]:
    if _ABSENT not in (old, new) and canonical(old) == canonical(new):
        return
    if () in secrets:
        yield f"`{path or 'params'}` has another value"
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            pair = (old.get(key, _ABSENT), new.get(key, _ABSENT))
            yield from _changes(f"{path}.{key}" if path else key, *pair, within(secrets, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(f"{path}[{index}]", *pair, within(secrets, EACH))
    elif new is _ABSENT:
        yield f"`{path}` is removed"
    else:
        was = "" if old is _ABSENT else f", not {_quoted(old, secrets)}"
        yield f"`{path}` is {_quoted(new, secrets)}{was}"


def _quoted(value: Json, secrets: Secrets) -> str:
    text = json_text(masked(value, secrets))
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}…"
