"""How a store compresses each header and each body.

A stored value is one zstd frame made with the dictionary below, or else the plain JSON, as in
format 1. Hashes and digests are always over the plain bytes.

The dictionary is the format's own vocabulary. It is never trained on records, so it holds no user's
data and an erasure has nothing to take from it. Changing one byte of it makes a new format.
"""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import zstandard

from statelatch_sidecar.ledger.store import Entry

# The most frequent phrases come last, where a reference to them is shortest.
DICTIONARY = (
    b'{"kind":"policy""retention""erasure""migration""circuit""resume""release""claim""start"'
    b'"hold""alert""write""review""session_closed""actor":"sidecar","source":"person""admin"'
    b'{"message":"","retention":{"archived":{"1":},"archived_us":,"dropped":{"1":},"forgotten":'
    b'{"1":},"base_digest":"","removals":"kept_messages":{""standing":{"strikes":["hold_count":'
    b'"hold":{"hold_id":"","cause":"unknown_outcome""holds":[{"hold_id":""resolve","approve":true,'
    b'"comment":""set_fields","fields_json":"{\\""expected_versions":{""model_output":"{\\"'
    b'"confidence":0."risk_assessment":"turn_id":"","prompt_version":"","execute":true,'
    b'"executed":true,"healthy":true"backend":""error":""failed""unknown""shadow":{"verdict":'
    b'"review":{"policy_version":"","time_us":,"expire_us":,"facts":[{"name":"","secrets":[["'
    b'"ACTION_NOT_ALLOWED""INVALID_PARAMS""MISSING_FACT""BUSY""effect":"review""withhold":true,'
    b'{"command":{"type":"close"{"command":{"type":"open","session_id":"","salt":"==","subject":"'
    b'","attributes":{""identity":{"session_id":"","salt":"==","time_us":,"subject":"'
    b'","shared_keys":{"{"kind":"session_opened","source":"host"{"kind":"event",'
    b'{"command":{"type":"send_event","session_id":"","event":"user_message","request_id":"'
    b'","data_json":"{\\"text\\":\\""params":{"text":""user_message":"'
    b'{"verdict":"deny","state":"","reason":"GUARD_FAILED","action":"","message":"The rule `'
    b'` is not met: it requires `","findings":[{"rule":"","message":"","field":"","expected":"'
    b'"corrections":1,"last_denial":"","strikes":["corrected_turn":"","struck_turn":"'
    b'"lookup":true,"versions":{""digest":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="'
    b'{"command":{"type":"report","decision_id":"","result_text":"{\\"\\": \\"\\", \\"\\"}"},'
    b'"settlement":{"outcome":"succeeded"},"shared_versions":{"","cause":".on_success","key":"'
    b'{"command":{"type":"propose","session_id":"","decision_id":"","request_id":"","action":"'
    b'","params_json":"{\\""},"decision":{"verdict":"allow","state":"","fingerprint":"'
    b'","action":"","allowed_actions":[""],"params":{""},"reads":[""]},"grant":{"policy_version":"'
    b'","expire_us":,"action":"","lets":[{"name":"","value":}],"reservations":[{"entity":"'
    b'","path":[""],"amount":,"pool":}]},"shared_versions":{"},"status":{"state":"","active_us":'
    b',"digest":"=","pending":[{"decision_id":"","action":"","time_us":,"expire_us":}],'
    b'"successes":{"}},"changes":[{"entity":"","field":"","version":,"cause":".reserve","old":'
    b',"new":,"shared_key":"","zero":0}],"heads":[{"name":"","shared_key":"","version":'
    b',"field_versions":{"},"size_bytes":,"acted_on":{"},"mark_count":1}],"marks":[{"entity":"'
    b'","field":"","shared_key":"","locks":1}],"reservable":["'
    b'"]}]}{"kind":"outcome","time_us":,"actor":"local","source":"tool","policy_version":"'
    b'","outcome":"succeeded","state_before":"","verdict":"deny","reason":"GUARD_FAILED",'
    b'"state_before":"","instance":"{"kind":"decision","time_us":1,"actor":"local",'
    b'"source":"model","policy_version":"","session_id":"","decision_id":"","action":"'
    b'","verdict":"allow","state_before":"","state_after":"","fingerprint_before":"'
    b'","fingerprint_after":"","engine_revision":2,"chain":1,"sequence":,"session_previous":[1,'
    b'],"body_digest":"","previous_hash":""}'
)


class _Codec(threading.local):
    """zstd's contexts, of which each thread needs its own."""

    def __init__(self) -> None:
        words = zstandard.ZstdCompressionDict(DICTIONARY, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        self.compress = zstandard.ZstdCompressor(level=1, dict_data=words).compress
        self.decompress = zstandard.ZstdDecompressor(dict_data=words).decompress


_codec = _Codec()


def compressed(value: bytes | None) -> bytes | None:
    """Return a header or a body as it is stored. One that is compressed already stays as it is."""
    if value is None or value.startswith(zstandard.FRAME_HEADER):
        return value
    return _codec.compress(value)


def decompressed(stored: Any) -> Any:
    """Return the plain bytes. A damaged frame is returned as it is, and then fails its digest."""
    if not (stored and stored.startswith(zstandard.FRAME_HEADER)):
        return stored
    try:
        return _codec.decompress(stored, allow_extra_data=False)
    except (zstandard.ZstdError, MemoryError, OverflowError):
        return stored


def stored_columns(entries: Iterable[Entry]) -> list[tuple[Any, ...]]:
    """Return each entry's columns from `chain` to `body`, with its header and body compressed."""
    compress = _codec.compress
    return [
        (*entry[:5], compress(entry.header), *entry[6:8], entry.body and compress(entry.body))
        for entry in entries
    ]


def entries_from(found: Iterable[Sequence[Any]], limit_bytes: float) -> list[Entry]:
    """Make entries of stored columns: the first, and as many more as fit when uncompressed."""
    entries: list[Entry] = []
    for *names, stored_header, hash_, salt, stored_body, number in found:
        header, body = decompressed(stored_header), decompressed(stored_body)
        limit_bytes -= len(header or b"") + len(body or b"")
        if entries and limit_bytes < 0:
            break
        entries.append(Entry._make((*names, header, hash_, salt, body, number)))
    return entries
