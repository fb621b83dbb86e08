"""The index that finds decisions and sessions: its terms, and the postings that a record has.

A posting is a term, then the time and the place of a record. A term is text in parts, each ended by
a tab, and its first letter says what it is:

    d  traits                        a record, among all
    u  subject, traits               a record, among its subject's
    i  instance, traits              a record that lowered the health score of a fleet's sidecar
    v  folded value                  a record that has this value in a searchable field
    s  folded id, id                 a session
    n  folded subject, subject, id   a session, by its subject

`Traits` holds all that a list can filter by. A policy allows only so many combinations, so a list
reads the distinct terms, keeps those that match, and merges their newest postings. It never passes
over a posting, however rare the combination, and a decision costs only two postings.

A record's postings follow from the record as it is stored, so they shrink to what its header says
when it loses its body. A session's postings name no record, and last as long as the session.
"""

import re
import unicodedata
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from statelatch_sidecar.domain.commands import Report
from statelatch_sidecar.domain.decision import Effect, Outcome, Reason, Verdict
from statelatch_sidecar.domain.health import signs_of
from statelatch_sidecar.domain.incidents import FAULTS, Incident
from statelatch_sidecar.domain.record import Body, Kind, Record
from statelatch_sidecar.domain.session import HoldCause, Identity
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.store import (
    Damaged,
    Entry,
    Posting,
    Reader,
    RowReader,
    Writes,
    extent_of,
)

FIRST_FORMAT = 2
ALL, SUBJECT, INSTANCE, VALUE, SESSION_ID, SESSION_SUBJECT = "duivsn"
END = "\t"
# Stands in `Traits.effect` for any rule in shadow mode.
SHADOW = "shadow"

# PostgreSQL indexes nothing over 2.7 KB.
_PART_CHARACTERS = 200
_CONTROL = re.compile("[\0-\x1f]")
_FIRED = attrgetter("rule", "effect", "shadow")
_EVERY = ALL + END
_GRANTED_CLAIM = (Kind.CLAIM, Verdict.ALLOW)
_LISTED_KINDS = frozenset({Kind.DECISION, Kind.REVIEW, Kind.CLAIM, Kind.OUTCOME, Kind.HOLD})


class Traits(NamedTuple):
    """What a list can ask of a record. It has one for each rule that fired, or one with no rule."""

    kind: str
    action: str
    verdict: str
    incident: str
    rule: str
    effect: str

    @classmethod
    def parse(cls, text: str) -> "Traits":
        parts = text.split(END)[:-1]
        if len(parts) != len(cls._fields):
            raise Damaged("the index is damaged")
        return cls._make(parts)


def part(text: str) -> str:
    """Return a name or a value as a part of a term holds it."""
    return _CONTROL.sub(" ", text[:_PART_CHARACTERS])


def folded(text: str) -> str:
    """Return the form in which texts that differ only in letter case are the same."""
    return unicodedata.normalize("NFC", text.strip().casefold())


def scope(letter: str, name: str = "") -> str:
    """Return what comes before the traits in a term."""
    return f"{letter}{name}{END}"


def value_term(value: str) -> str:
    return f"{VALUE}{part(folded(value))}{END}"


def postings_of(record: Record, subject: str) -> list[Posting]:
    """Return a sealed record's postings. One that has lost its body has no subject."""
    header, body, terms = record.header, record.body, []
    if header.kind in _LISTED_KINDS:
        incident, traits = _listed_as(*_facts(record))
        for text in traits:
            terms.append(_EVERY + text)
            if subject:
                terms.append(scope(SUBJECT, subject) + text)
            if header.instance and incident in FAULTS.values():
                terms.append(scope(INSTANCE, part(header.instance)) + text)
    if body.searchable:
        terms += dict.fromkeys(value_term(value) for _, value in body.searchable)
    return [(term, header.time_us, header.chain, header.sequence) for term in terms]


def session_postings(identity: Identity) -> list[Posting]:
    session_id, subject = identity.session_id, identity.subject
    terms = [f"{SESSION_ID}{folded(session_id)}{END}{session_id}{END}"]
    if subject:
        terms.append(f"{SESSION_SUBJECT}{folded(subject)}{END}{subject}{END}{session_id}{END}")
    return [(term, identity.time_us, 0, 0) for term in terms]


async def subjects_of(reader: RowReader, entries: Iterable[Entry]) -> dict[int, str]:
    """Return the subject of each of these records that has one, by the record's number.

    A session goes only after its bodies, so a whole record's session is the one with its id now.
    """
    whole = [entry for entry in entries if entry.session_id and not entry.dropped]
    known = await identities(reader, {entry.session_id or "" for entry in whole})
    return {e.number: known[e.session_id].subject for e in whole if e.session_id in known}


async def identities(reader: RowReader, session_ids: Iterable[str]) -> dict[str, Identity]:
    """Return the identity of each of these sessions that exists."""
    names = [(owner_of(("session", id_)), "identity") for id_ in session_ids]
    found = [identity_in(row.value) for row in await reader.rows_at(names)] if names else []
    return {identity.session_id: identity for identity in found}


def identity_in(value: bytes | None) -> Identity:
    try:
        return msgspec.json.decode(value or b"", type=Identity)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Damaged("the identity of a session is damaged") from None


async def forget_bodies(reader: RowReader, entries: list[Entry], writes: Writes) -> None:
    """Add to a transaction what the index loses and gains as these records lose their bodies."""
    subjects = await subjects_of(reader, entries)
    for entry in entries:
        if not entry.dropped:
            record = unseal(entry)
            before = set(postings_of(record, subjects.get(entry.number, "")))
            after = set(postings_of(Record(record.header, Body()), ""))
            writes.postings += after - before
            writes.removed_postings += before - after


async def rebuilt_postings(reader: Reader) -> AsyncIterator[list[Posting]]:
    """Yield all of a ledger's postings, in parts and with repeats. Damage is left for `verify`."""
    async for entries in batches(reader, {}, extent_of(await reader.tips()), limit=1000):
        known = await _sound_identities(reader, {entry.session_id or "" for entry in entries})
        postings: list[Posting] = []
        for entry in entries:
            identity = known.get(entry.session_id or "")
            if identity and entry.kind == Kind.SESSION_OPENED:
                postings += session_postings(identity)
            with suppress(Damaged):
                subject = identity.subject if identity and not entry.dropped else ""
                postings += postings_of(unseal(entry), subject)
        yield postings


async def _sound_identities(reader: RowReader, session_ids: set[str]) -> dict[str, Identity]:
    with suppress(Damaged):
        return await identities(reader, session_ids)
    known: dict[str, Identity] = {}
    for session_id in session_ids:
        with suppress(Damaged):
            known |= await identities(reader, [session_id])
    return known


def incident_of(record: Record) -> Incident | None:
    return _listed_as(*_facts(record))[0]


def _facts(record: Record) -> tuple[Any, ...]:
    """Return the arguments of `_listed_as`. Every record comes here, so this does no more."""
    header, body = record.header, record.body
    found = body.decision or body.settlement
    return (
        header.kind,
        header.action,
        header.verdict,
        header.reason,
        header.outcome,
        tuple(map(_FIRED, found.findings)) if found else (),
        body.review is not None,
        body.hold and body.hold.cause,
        isinstance(body.command, Report) and body.command.check_failed,
    )


@lru_cache(maxsize=1024)
def _listed_as(
    kind: Kind,
    action: str,
    verdict: Verdict | None,
    reason: Reason | None,
    outcome: Outcome | None,
    fired: tuple[tuple[str, Effect, bool], ...],
    opens_review: bool,
    hold_cause: HoldCause | None,
    check_failed: bool,
) -> tuple[Incident | None, tuple[str, ...]]:
    """Return a record's incident, and each of its `Traits` as text."""
    signs = signs_of(
        kind,
        denial=reason if verdict is Verdict.DENY else None,
        outcome=outcome,
        effects=[effect for _, effect, _ in fired],
        check_failed=check_failed,
    )
    incident = next((FAULTS[sign] for sign in signs if sign in FAULTS), None)
    if kind is Kind.HOLD:
        incident = Incident.BREAKER_TRIP if hold_cause is HoldCause.BREAKER else Incident.HOLD
    elif kind is Kind.DECISION and verdict is Verdict.REVIEW:
        incident = Incident.REVIEW

    # A review's end and a granted claim only repeat earlier findings. An edit has its own.
    repeats = not opens_review if kind is Kind.REVIEW else (kind, verdict) == _GRANTED_CLAIM
    rules = {(rule, SHADOW if shadow else effect) for rule, effect, shadow in fired}
    if repeats or not rules:
        rules = {("", "")} if incident or kind is Kind.DECISION else set()
    traits = (Traits(kind, action, verdict or "", incident or "", *rule) for rule in sorted(rules))
    return incident, tuple("".join(part(text) + END for text in each) for each in traits)
