"""Credentials in files that are replaced while the sidecar runs."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.runtime.faults import log

POLL_S = 0.5

T = TypeVar("T")


class RotatingFiles(Generic[T]):
    """The last valid content of some files, as `value`.

    `parse` takes the files' bytes, and raises `ValueError` if they are not valid. Contents are
    compared, not times, because Kubernetes swaps a Secret by a symbolic link.
    """

    def __init__(self, paths: Sequence[Path], parse: Callable[..., T]) -> None:
        self._paths, self._parse = paths, parse
        # Called once `value` is new.
        self.on_change: Callable[[], None] = lambda: None
        self._names = " and ".join(map(str, paths))
        self._tried = self._read()
        try:
            self.value = self._parsed(self._tried)
        except ValueError as error:
            raise StartError(f"cannot use {self._names}: {error}") from None

    async def watch(self) -> None:
        """Poll the files. A change counts once it is read twice, so half of a write does not."""
        earlier = self._tried
        while True:
            await asyncio.sleep(POLL_S)
            now = await asyncio.to_thread(self._read)
            if now == earlier != self._tried:
                self._tried = now
                try:
                    self.value = self._parsed(now)
                    self.on_change()
                    log.info("read %s again", self._names)
                except ValueError as error:
                    log.error("cannot use %s: %s; what was read before stays", self._names, error)
            earlier = now

    def _read(self) -> list[bytes] | str:
        """Return the files' bytes, or the reason why they cannot be read."""
        try:
            return [path.read_bytes() for path in self._paths]
        except OSError as error:
            return f"{error.filename}: {error.strerror}"

    def _parsed(self, contents: list[bytes] | str) -> T:
        if isinstance(contents, str):
            raise ValueError(contents)
        return self._parse(*contents)
