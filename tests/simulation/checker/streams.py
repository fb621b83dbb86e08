"""Each subscriber gets every committed record that passes its filter, once and in order."""

from dataclasses import dataclass

from tests.simulation.checker.promises import NO_GAPS, require


@dataclass
class _Stream:
    last: int
    kinds: list


class Streams:
    def __init__(self, ledger, seen):
        self._ledger, self._seen = ledger, seen
        self._streams = {}

    def watch(self, event):
        self._streams[event["subscriber"]] = _Stream(event["after"], event["kinds"])

    def page(self, event):
        name, ledger = event["subscriber"], self._ledger
        stream = self._streams[name]
        for sequence, hash_, body_dropped in event["records"]:
            due = self._next(stream)
            require(sequence == due, NO_GAPS, f"`{name}` got record {sequence}, not {due}")
            require(hash_ == ledger.hashes[due - 1], NO_GAPS, f"`{name}` got another record {due}")
            require(not body_dropped or due <= ledger.dropped, NO_GAPS, f"{due} came with no body")
            stream.last = sequence
        self._seen["streamed"] += len(event["records"])

    def cut(self, event):
        name, error = event["subscriber"], event["error"]
        overtaken = error == "CURSOR_EXPIRED" and self._streams[name].last < self._ledger.dropped
        require(overtaken or error == "SHUTTING_DOWN", NO_GAPS, f"`{name}` was cut by {error}")
        self._seen[f"stream {error}"] += 1

    def rest(self, event):
        for name, stream in self._streams.items():
            due = self._next(stream)
            require(
                due is None or due > event["record_count"], NO_GAPS, f"`{name}` never got {due}"
            )

    def _next(self, stream):
        kinds = self._ledger.kinds
        later = range(stream.last + 1, len(kinds) + 1)
        return next((n for n in later if not stream.kinds or kinds[n - 1] in stream.kinds), None)
