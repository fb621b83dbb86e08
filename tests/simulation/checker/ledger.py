"""The ledger as docs/reference/ledger.md has it: its chain, its diffs, and who asked for what."""

import base64
import hashlib
import json
from collections import defaultdict

from tests.simulation.checker.promises import DETERMINISTIC, DURABLE, IN_LEDGER, NO_GAPS, require
from tests.simulation.checker.rules import put

_COMMANDS = {
    "open_session": "open",
    "close_session": "close",
    "claim_grant": "claim",
    "resolve_review": "resolve",
    "answer_user_review": "resolve",
    "release_hold": "release",
    "correct_entity": "set_fields",
}
_NAMING = ("session_id", "request_id", "result_text", "error", "unknown", "fields_json")
_NAMING += ("action", "params_json", "confidence", "approve", "hold_id", "state", "subject")
_UNCOMMANDED = ("policy", "retention", "erasure")


def name_of(rpc, request):
    """What a request has in common with the command that it becomes."""
    members = request | request.get("call", {})
    about = members["decision_id"] if rpc in ("report", "withdraw") else None
    return (_COMMANDS.get(rpc, rpc), about, *(members.get(name) or None for name in _NAMING))


class Ledger:
    def __init__(self):
        self.hashes, self.kinds = [], []
        self.settings = self._version = None
        # The last record that retention has passed.
        self.dropped = 0
        # By session or shared key, the cells as the diffs add up.
        self.cells = defaultdict(dict)
        # The names of the requests that have a record.
        self.recorded = set()
        self._senders = defaultdict(set)
        self._salts, self._fingerprints, self._last_records = {}, {}, {}

    def request(self, event):
        self._senders[name_of(event["rpc"], event["request"])].add(event["actor"])

    def commit(self, event):
        """Gives each command's records in turn, once their diffs are applied."""
        require(event["synced"], DURABLE, "a commit was not synced")
        commands = []
        for stored in event["records"]:
            header, body = json.loads(stored["header"]), json.loads(stored["body"])
            self._link(stored, header)
            if "command" in body or header["kind"] in _UNCOMMANDED:
                commands.append([])
            require(commands, DURABLE, "one command's records are in two commits")
            commands[-1].append((header, body))
        for records in commands:
            for header, body in records:
                self._apply(header, body)
            yield records

    def kept(self, event):
        hashes = [hash_ for hash_, _ in event["records"]]
        require(hashes == self.hashes, DURABLE, "the file does not hold what was committed")
        lost = {hash_ for hash_, has_body in event["records"] if not has_body}
        require(lost <= set(event["archived"]), IN_LEDGER, "a dropped body is in no archive")

    def _link(self, stored, header):
        place = (len(self.hashes) + 1, self.hashes[-1] if self.hashes else "0" * 64)
        follows = (header["sequence"], header["previous_hash"]) == place
        require(follows and stored["sequence"] == place[0], NO_GAPS, "the chain is broken")
        salted = bytes.fromhex(stored["salt"]) + stored["body"].encode()
        digests = (_sha(stored["header"].encode()).hex(), _sha(salted).hex())
        require(digests == (stored["hash"], header["body_digest"]), IN_LEDGER, "a hash is wrong")
        self.hashes.append(stored["hash"])
        self.kinds.append(header["kind"])

    def _apply(self, header, body):
        kind, session_id = header["kind"], header.get("session_id")
        if kind == "policy":
            self.settings, self._version = body["policy"]["settings"], header["policy_version"]
        in_effect = header["policy_version"] == self._version
        require(in_effect, DETERMINISTIC, "a record is not under the last policy to take effect")
        self._check_grounds(header, body)
        if "retention" in body:
            self.dropped = body["retention"].get("dropped", {}).get("1", 0)
        if (command := body.get("command")) and header["source"] != "sidecar":
            name = name_of(command["type"], command)
            asked = header["actor"] in self._senders[name]
            require(asked, IN_LEDGER, f"`{header['actor']}` never sent {command}")
            self.recorded.add(name)
        for change in body.get("changes", ()):
            cells = self.cells[change.get("shared_key") or session_id]
            cell = (change["field"], change.get("key"))
            require(cells.get(cell) == change.get("old"), IN_LEDGER, f"{cell} changed unrecorded")
            require(
                change["cause"] and header["actor"], IN_LEDGER, "a change has no cause or actor"
            )
            put(cells, cell, change.get("new"))
        if kind == "erasure":
            del self._fingerprints[session_id]
            self.cells.pop(session_id, None)
        elif session_id:
            self._check_fingerprints(session_id, header, body)

    def _check_grounds(self, header, body):
        """What a record builds on was committed."""
        if (session_id := header.get("session_id")) and header["kind"] != "erasure":
            last = (
                None if header["kind"] == "session_opened" else self._last_records.get(session_id)
            )
            follows = header.get("session_previous") == last
            require(follows, DURABLE, f"{session_id} went on from a record that is not its last")
            self._last_records[session_id] = [1, header["sequence"]]

    def _check_fingerprints(self, session_id, header, body):
        if "identity" in body:
            self._salts[session_id] = base64.b64decode(body["identity"]["salt"])
        follows = header.get("fingerprint_before") == self._fingerprints.get(session_id)
        require(follows, IN_LEDGER, f"{session_id} changed between two of its records")
        salt, total = self._salts[session_id], 0
        for cell, value in self.cells[session_id].items():
            text = json.dumps(["visit", *cell, value], ensure_ascii=False, separators=(",", ":"))
            total += int.from_bytes(_sha(salt + text.encode()))
        made = _sha(salt + (total % 2**256).to_bytes(32) + header["state_after"].encode()).hex()
        require(made == header["fingerprint_after"], IN_LEDGER, f"{session_id} has a hidden change")
        self._fingerprints[session_id] = made


def _sha(data):
    return hashlib.sha256(data).digest()
