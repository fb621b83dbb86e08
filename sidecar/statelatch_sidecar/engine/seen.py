"""What a session remembers of the values that it has seen, for origin rules.

It keeps only salted digests, in an entity of the engine's own. Addresses, links, accounts and
trusted values are entries of one map, so finding one takes the same time after any number of
results. Each of the user's messages is a row of its words' digests, in which a name can be found.
"""

from base64 import urlsafe_b64encode
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from hashlib import blake2b
from itertools import islice
from operator import eq
from typing import NamedTuple, cast

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Decision, Sighting, Verdict
from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.entity import ORIGINS
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.formats import identifiers
from statelatch_sidecar.policy.cel import EvaluationError, MessageValue, Value
from statelatch_sidecar.policy.model import Action

_GIVEN, _SEEN, _WORDS, _LITERALS = "given", "seen", "words", "literals"
# In a row, each word's digest follows a mark: whether a name may start there, and whether one that
# has started must go on. One more mark ends the row.
_FREE, _CONTINUES, _INSIDE, _BOTH = " +<="
_WORD_LENGTH = 8

# A kind of value, and the value in its normal form.
Key = tuple[str, str]


class Provenance(IntEnum):
    """How a value came up in a tool's call or answer. A higher one replaces a lower one."""

    UNSEEN = 0
    # In a part of a result that the policy does not trust.
    UNTRUSTED = 1
    # In a trusted part of a result, whose own call had sent it.
    ECHOED = 2
    TRUSTED = 3
    # Stored by the model's own call, so no later result can vouch for it.
    PLANTED = 4


class Seen(NamedTuple):
    """How a value came up, and in which action's call or answer."""

    provenance: int = Provenance.UNSEEN
    action: str = ""
    # The digest of the expression in `trusts` that vouched for it.
    voucher: str = ""


_ROOM_BYTES = {Provenance.TRUSTED: limits.TRUSTED_BYTES, Provenance.PLANTED: limits.WORDS_BYTES}


def words_edit(scope: Scope, text: str) -> Edit:
    """The edit that remembers a user's message."""
    edit, salt = Edit(scope.session.entities, scope.policy), scope.session.identity.salt
    if (meta := edit.meta(ORIGINS)).size_bytes < limits.WORDS_BYTES:
        words, literals = identifiers.words(text), identifiers.literals(text)
        row = _row(salt, words, identifiers.barred_ends(text), identifiers.barred_starts(text))
        edit.put(ORIGINS, _WORDS, str(meta.version), row, "user")
        edit.put(ORIGINS, _LITERALS, str(meta.version), _row(salt, literals), "user")
        for key in identifiers.identifiers_in(text):
            edit.put(ORIGINS, _GIVEN, _key_digest(salt, key), True, "user")
    return edit


def vouching_edit(scope: Scope, sightings: Iterable[Sighting]) -> Edit:
    """The edit that remembers whole values as the user's own. No part of one counts."""
    edit, salt = Edit(scope.session.entities, scope.policy), scope.session.identity.salt
    for key in filter(None, (key_of(each.kind, each.value) for each in sightings)):
        if edit.meta(ORIGINS).size_bytes < limits.WORDS_BYTES:
            edit.put(ORIGINS, _GIVEN, _key_digest(salt, key), True, "user")
    return edit


def watched_kinds(scope: Scope) -> tuple[str, ...]:
    """The kinds of value for which the session knows all that its calls have stored.

    A reload may bring a rule for another kind. No result of the session then vouches for that.
    """
    status, kinds = scope.session.status, scope.policy.origin_kinds
    if status.successes.keys() - status.granted.keys():
        # It began in format 1, which noted nothing.
        return ()
    return tuple(kind for kind in kinds if status.watched is None or kind in status.watched)


def planting_edit(scope: Scope, action: str, params: Json) -> Edit:
    """The edit that remembers what a call stores, which a trusted field may show later."""
    edit = Edit(scope.session.entities, scope.policy)
    keys = _mentioned(_texts(params), scope.policy.origin_kinds)
    new = (key for key in sorted(keys) if _seen(scope, edit, key).provenance < Provenance.TRUSTED)
    _note(scope, edit, new, Seen(Provenance.PLANTED, action))
    return edit


def result_edit(scope: Scope, action: Action, decision: Decision, text: str) -> Edit:
    """The edit that remembers a tool's answer. It is trusted only if the scope has its `result`."""
    edit, policy = Edit(scope.session.entities, scope.policy), scope.policy
    sent = list(_texts(decision.params))
    found = islice(identifiers.identifiers_in(text), limits.UNTRUSTED_VALUES)
    others = [key for key in found if key[0] in policy.origin_kinds]
    echoed = _mentioned(sent, policy.origin_kinds) if others or action.trusts else set()
    # What was allowed only in shadow mode, or in a recording, was not allowed.
    passed = decision.verdict is Verdict.ALLOW and not decision.shadow
    if action.trusts and passed and "result" in scope.inputs:
        echoed.update(("exact", word) for each in sent for word in identifiers.literals(each))
        readers = (identifiers.words, identifiers.value_words)
        phrases = "|".join(f" {' '.join(read(each))} " for each in sent for read in readers)
        for part, voucher in zip(action.trusts, policy.trust_digests[action.name], strict=True):
            with suppress(EvaluationError):
                for key in _vouched_for(strings_in(part.evaluate(scope)), watched_kinds(scope)):
                    if key in echoed or (key[0] == "name" and f" {key[1]} " in phrases):
                        if not _seen(scope, edit, key).provenance:
                            _note(scope, edit, [key], Seen(Provenance.ECHOED, action.name))
                    else:
                        _note(scope, edit, [key], Seen(Provenance.TRUSTED, action.name, voucher))
    others = [key for key in others if key not in echoed]
    _note(scope, edit, others, Seen(Provenance.UNTRUSTED, action.name))
    return edit


def key_of(kind: str, value: str) -> Key | None:
    """A whole value in the form in which its kind is compared. None if it is not of that kind."""
    if kind in ("email", "url", "account"):
        normal = identifiers.normalised(cast(identifiers.IdentifierKind, kind), value)
    else:
        normal = " ".join(identifiers.value_words(value)) if kind == "name" else value
    return (kind, normal) if normal else None


def seen_in_calls(scope: Scope, key: Key) -> Seen:
    return _seen(scope, scope.session.entities, key)


def is_from_user(scope: Scope, key: Key) -> bool:
    kind, normal = key
    if scope.session.entities.value(ORIGINS, _GIVEN, _key_digest(scope.session.identity.salt, key)):
        return True
    if kind == "name":
        return _has_run(scope, _WORDS, normal.split(" "), whole=True)
    if kind == "exact":
        # Tokens do not show how much space was between them, or around them.
        words = normal.split()
        return normal == " ".join(words) and _has_run(scope, _LITERALS, words, whole=False)
    return False


def has_user_said(scope: Scope, phrase: str) -> bool:
    words = " ".join(identifiers.words(phrase)).strip().split(" ")
    return _has_run(scope, _WORDS, words, whole=False)


def strings_in(value: Value) -> Iterator[str]:
    """Every string in a value, and every integer as text."""
    value = value.members if isinstance(value, MessageValue) else value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from strings_in(member)
    elif value != "" and isinstance(value, str | int) and not isinstance(value, bool):
        yield value if isinstance(value, str) else str(int(value))


def _texts(params: Json) -> Iterator[str]:
    """All that a tool could take from some params as text: keys and doubles too."""
    if isinstance(params, dict | list):
        for member in (*params, *params.values()) if isinstance(params, dict) else params:
            yield from _texts(member)
    else:
        is_whole = isinstance(params, float) and params.is_integer()
        yield from strings_in(int(params) if is_whole else params)


def _vouched_for(values: Iterable[str], kinds: Collection[str]) -> Iterator[Key]:
    """Each trusted value as a whole, and the addresses, links and accounts inside it."""
    for value in values:
        yield from filter(None, (key_of(kind, value) for kind in kinds))
        yield from (key for key in identifiers.identifiers_in(value) if key[0] in kinds)


def _mentioned(texts: Iterable[str], kinds: Collection[str]) -> set[Key]:
    """Whatever a tool could make of the model's texts, read generously."""
    keys: set[Key | None] = set()
    for text in set(texts):
        keys |= identifiers.mentioned_in(text, kinds)
        for kind in ("name", "exact"):
            if kind in kinds:
                keys |= {key_of(kind, text), key_of(kind, text.strip())}
    return {key for key in keys if key}


def _seen(scope: Scope, entities: Entities, key: Key) -> Seen:
    """Look a value up. It is trusted only while the policy has the expression that vouched."""
    digest, policy = _key_digest(scope.session.identity.salt, key), scope.session.policy
    seen = Seen(*(entities.value(ORIGINS, _SEEN, digest) or ()))
    action = policy.action_moves.get(seen.action, seen.action)
    if seen.voucher and seen.voucher not in policy.trust_digests.get(action, ()):
        return Seen(Provenance.UNTRUSTED, action)
    return seen


def _note(scope: Scope, edit: Edit, keys: Iterable[Key], seen: Seen) -> None:
    """Remember some values, unless they rank as high already or the session has no room left."""
    room_bytes = _ROOM_BYTES.get(Provenance(seen.provenance), limits.UNTRUSTED_BYTES)
    entry = [int(seen.provenance), *filter(None, seen[1:])]
    for key in keys:
        is_higher = _seen(scope, edit, key).provenance < seen.provenance
        if is_higher and edit.meta(ORIGINS).size_bytes < room_bytes:
            digest = _key_digest(scope.session.identity.salt, key)
            edit.put(ORIGINS, _SEEN, digest, entry, seen.action)


def _has_run(scope: Scope, field: str, words: list[str], *, whole: bool) -> bool:
    """Whether the user has said some words in a row. With `whole`, they must be all of a name."""
    if not any(words):
        return False
    digests = [_digest(scope.session.identity.salt, word, _WORD_LENGTH) for word in words]
    step, length = _WORD_LENGTH + 1, len(words) * (_WORD_LENGTH + 1)
    for row in (scope.session.entities.value(ORIGINS, field) or {}).values():
        start = row.find(digests[0])
        while start >= 0:
            run = (row[at : at + _WORD_LENGTH] for at in range(start, start + length, step))
            if all(map(eq, run, digests)):
                before, after = row[start - 1], row[start + length - 1]
                if not (whole and (before in (_INSIDE, _BOTH) or after in (_CONTINUES, _BOTH))):
                    return True
            start = row.find(digests[0], start + step)
    return False


def _row(
    salt: bytes, words: list[str], continuing: Container[int] = (), inside: Container[int] = ()
) -> str:
    digests = {word: _digest(salt, word, _WORD_LENGTH) for word in dict.fromkeys(words)}
    marks = ((_FREE, _INSIDE), (_CONTINUES, _BOTH))
    marked = (marks[i in continuing][i in inside] + digests[word] for i, word in enumerate(words))
    return "".join(marked) + _FREE


def _key_digest(salt: bytes, key: Key) -> str:
    return _digest(salt, "\0".join(key), 16)


def _digest(salt: bytes, text: str, length: int) -> str:
    digest = blake2b(text.encode(errors="replace"), key=salt, digest_size=length * 3 // 4).digest()
    return urlsafe_b64encode(digest).decode()
