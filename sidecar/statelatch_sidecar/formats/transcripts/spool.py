"""Values that wait on disk until a whole file has been read."""

import os
import pickle
from typing import IO, Generic, TypeVar

_Value = TypeVar("_Value")


class Spool(Generic[_Value]):
    """Values in a temporary file, each found again by its offset. Spools may share a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, value: _Value) -> int:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(pickle.dumps(value))
        return offset

    def get(self, offset: int) -> _Value:
        self._file.seek(offset)
        value: _Value = pickle.load(self._file)
        return value
