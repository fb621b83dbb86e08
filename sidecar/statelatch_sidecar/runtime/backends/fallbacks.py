"""The last good result of each lookup that may fall back on one. They are kept in memory only."""

from collections import OrderedDict
from typing import NamedTuple

from statelatch_sidecar.domain.limits import MIB

_BUDGET_BYTES = 16 * MIB


class CachedResult(NamedTuple):
    """A lookup's result, and when the backend gave it."""

    result_text: str
    time_us: int


class FallbackCache:
    """Results by key, within a budget of bytes. The oldest result is evicted first."""

    def __init__(self) -> None:
        self._results: OrderedDict[bytes, CachedResult] = OrderedDict()
        self._total_bytes = 0

    def get(self, key: bytes, now_us: int, max_age_us: int) -> CachedResult | None:
        earlier = self._results.get(key)
        return earlier if earlier and 0 <= now_us - earlier.time_us <= max_age_us else None

    def put(self, key: bytes, result: CachedResult) -> None:
        self.drop(key)
        self._results[key] = result
        self._total_bytes += _size_bytes(key, result)
        while self._total_bytes > _BUDGET_BYTES:
            self.drop(next(iter(self._results)))

    def drop(self, key: bytes) -> None:
        if earlier := self._results.pop(key, None):
            self._total_bytes -= _size_bytes(key, earlier)


def _size_bytes(key: bytes, result: CachedResult) -> int:
    return 256 + len(key) + len(result.result_text)
