"""Origins: remembering where a session has seen values, and testing a proposal's against that.

A session keeps only salted digests, in an entity of the engine's own. Addresses, links, accounts
and trusted values are entries of one map, so finding one takes the same time after any number of
results. Each of the user's messages is a row of its words' digests, in which a name can be found.
"""

from base64 import urlsafe_b64encode
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from typing import cast

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import DecisionState, Sighting, Verdict
from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.entity import ORIGINS
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.formats import identifiers
from statelatch_sidecar.policy.cel import EvaluationError, MessageValue, Value
from statelatch_sidecar.policy.model import Action, Rule

_SEEN, _WORDS, _LITERALS = "seen", "words", "literals"
# An entry of `seen` is one of these and an action's name. A later one replaces only a lower one.
_UNTRUSTED, _ECHOED, _TRUSTED, _PLANTED, _USER = "0", "1", "2", "3", "4"
_PLACES = {
    _UNTRUSTED: "appears only in the result of `{}`, which outsiders can write",
    _ECHOED: "appears only where `{}` repeated what it was sent",
    _TRUSTED: "appears in the result of `{}`, but the user did not give it",
    _PLANTED: "comes from an earlier call of `{}`, and not from the user",
    "": "was not given by the user, and is in no result that the policy trusts",
}
_NOUNS = {"email": "address", "url": "link", "account": "account", "name": "name", "exact": "value"}
# In a row, each word's digest is followed by a space, or by this where a name goes on.
_GOES_ON, _WORD_LENGTH = "+", 8
_LONGEST_SHOWN = 100

Key = tuple[str, str]


def words_edit(scope: Scope, text: str) -> Edit:
    """The edit that remembers a user's message."""
    edit, salt = Edit(scope.session.entities, scope.policy), scope.session.identity.salt
    if (meta := edit.meta(ORIGINS)).size_bytes < limits.WORDS_BYTES:
        number, words = str(meta.version), identifiers.words(text)
        edit.put(ORIGINS, _WORDS, number, _row(salt, words, identifiers.continues(text)), "user")
        edit.put(ORIGINS, _LITERALS, number, _row(salt, identifiers.literals(text), ()), "user")
        _note(edit, salt, identifiers.identifiers_in(text), _USER, "user", limits.WORDS_BYTES)
    return edit


def result_edit(scope: Scope, action: Action, progress: DecisionState, text: str) -> Edit:
    """The edit that remembers a tool's answer. It is trusted only if the scope has its `result`."""
    edit, salt = Edit(scope.session.entities, scope.policy), scope.session.identity.salt
    decision, name = progress.decision, action.name
    trusted: dict[Key, None] = {}
    sent = list(_strings(decision.params))
    sent_keys = dict.fromkeys(key for value in sent for key in _keys(value))
    # What was allowed only in shadow mode, or in a recording, was not allowed.
    passed = decision.verdict is Verdict.ALLOW and not decision.shadow
    for part in action.trusts if passed and "result" in scope.inputs else ():
        with suppress(EvaluationError):
            trusted |= dict.fromkeys(
                k for value in _strings(part.evaluate(scope)) for k in _keys(value)
            )
    if not (action.lookup or (passed and progress.approved)):
        # A later lookup would show what this call has stored, perhaps in a field that is trusted.
        unseen = (key for key in sent_keys if _entry(edit, salt, key)[:1] < _TRUSTED)
        _note(edit, salt, unseen, _PLANTED, name, limits.WORDS_BYTES)
    phrases = " | ".join(f" {_phrase(value)} " for value in sent) if trusted else ""
    echoes = {
        k: None for k in trusted if k in sent_keys or (k[0] == "name" and f" {k[1]} " in phrases)
    }
    _note(
        edit,
        salt,
        (key for key in trusted if key not in echoes),
        _TRUSTED,
        name,
        limits.TRUSTED_BYTES,
    )
    seen = islice(identifiers.identifiers_in(text), limits.UNTRUSTED_VALUES)
    _note(
        edit,
        salt,
        (key for key in seen if key not in sent_keys),
        _UNTRUSTED,
        name,
        limits.UNTRUSTED_BYTES,
    )
    unseen = (key for key in echoes if not _entry(edit, salt, key))
    _note(edit, salt, unseen, _ECHOED, name, limits.UNTRUSTED_BYTES)
    return edit


def origin_problems(rule: Rule, scope: Scope) -> Iterator[str]:
    """Say of each value that fails an origin rule where it was seen. All are noted in the scope."""
    accepted = {_USER: "user" in rule.origin_sources, _TRUSTED: "results" in rule.origin_sources}
    for kind, expression in rule.origin:
        values = list(_given(expression.evaluate(scope)))
        if kind == "any_word":
            if not any(
                _has_said(scope, _WORDS, _phrase(v).split(" "), whole=False) for v in values
            ):
                yield f"The user has said none of {json_text(values[:10])}."
            continue
        found = [(kind, value) for value in values]
        if kind == "links":
            found = [link for value in values for link in identifiers.links_in(value)]
        if len(found) > limits.ORIGIN_VALUES:
            raise EvaluationError(f"an origin rule takes at most {limits.ORIGIN_VALUES} values")
        is_secret = kind == "exact" or scope.withholds(expression)
        for own_kind, value in dict.fromkeys(found):
            entry, shown = (
                _origin(scope, own_kind, value),
                "" if is_secret else value[:_LONGEST_SHOWN],
            )
            rank, source = entry[:1], entry[1:]
            scope.sightings.append(
                Sighting(rule.name, own_kind, shown, source, accepted.get(rank, False))
            )
            if not accepted.get(rank):
                what = (
                    f"The {_NOUNS[own_kind]} {json_text(shown)}"
                    if shown
                    else f"This {_NOUNS[own_kind]}"
                )
                yield f"{what} {_PLACES.get(rank, 'came only from the user').format(source)}."


def _origin(scope: Scope, kind: str, value: str) -> str:
    """The entry of the best place in which a value was seen. Empty for none."""
    normal: str | None = value
    if kind == "name":
        if _has_said(scope, _WORDS, (normal := _phrase(value)).split(" "), whole=True):
            return f"{_USER}user"
    elif kind == "exact":
        # Tokens do not show how much space was between them, or around them.
        if value == " ".join(value.split()) and _has_said(
            scope, _LITERALS, value.split(), whole=False
        ):
            return f"{_USER}user"
    else:
        normal = identifiers.normalised(cast(identifiers.IdentifierKind, kind), value)
    return (
        _entry(scope.session.entities, scope.session.identity.salt, (kind, normal))
        if normal
        else ""
    )


def _has_said(scope: Scope, field: str, words: list[str], *, whole: bool) -> bool:
    """Whether the user has said some words in a row. With `whole`, they must not begin a name."""
    if not any(words):
        return False
    wanted, step = _row(scope.session.identity.salt, words, ()), _WORD_LENGTH + 1
    for row in (scope.session.entities.value(ORIGINS, field) or {}).values():
        start = row.find(wanted[:_WORD_LENGTH])
        while start >= 0:
            run = row[start : start + len(wanted)]
            if run.replace(_GOES_ON, " ") == wanted and not (whole and run.endswith(_GOES_ON)):
                return True
            start = row.find(wanted[:_WORD_LENGTH], start + step)
    return False


def _row(salt: bytes, words: list[str], continuing: Container[int]) -> str:
    digests = {word: _digest(salt, word, _WORD_LENGTH) for word in dict.fromkeys(words)}
    return "".join(
        digests[w] + (_GOES_ON if i + 1 in continuing else " ") for i, w in enumerate(words)
    )


def _note(
    edit: Edit, salt: bytes, keys: Iterable[Key], rank: str, source: str, limit_bytes: int
) -> None:
    for key in keys:
        digest = _digest(salt, "\0".join(key), 16)
        is_higher = (edit.value(ORIGINS, _SEEN, digest) or "")[:1] < rank
        if is_higher and edit.meta(ORIGINS).size_bytes < limit_bytes:
            edit.put(ORIGINS, _SEEN, digest, rank + source, source)


def _entry(entities: Entities, salt: bytes, key: Key) -> str:
    return entities.value(ORIGINS, _SEEN, _digest(salt, "\0".join(key), 16)) or ""


def _digest(salt: bytes, text: str, length: int) -> str:
    digest = blake2b(text.encode(errors="replace"), key=salt, digest_size=length * 3 // 4).digest()
    return urlsafe_b64encode(digest).decode()


def _keys(value: str) -> Iterator[Key]:
    """All that a trusted string vouches for: itself, and the identifiers inside it."""
    yield from (("exact", value), ("name", _phrase(value)), *identifiers.identifiers_in(value))
    for kind in ("email", "url", "account"):
        if normal := identifiers.normalised(kind, value):
            yield kind, normal


def _phrase(value: str) -> str:
    return " ".join(identifiers.words(value)).strip()


def _strings(value: Json | Value) -> Iterator[str]:
    """Every string in a value, and every integer as text."""
    value = value.members if isinstance(value, MessageValue) else value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)
    elif value != "" and isinstance(value, str | int) and not isinstance(value, bool):
        yield value if isinstance(value, str) else str(int(value))


def _given(value: Value) -> Iterator[str]:
    """The values that an origin rule is to test. Null and the empty string are none."""
    for member in value if isinstance(value, list) else [value]:
        if isinstance(member, list):
            yield from _given(member)
        elif member is not None and (isinstance(member, bool) or not isinstance(member, str | int)):
            raise EvaluationError("a value is not a string")
        else:
            yield from _strings(member)
