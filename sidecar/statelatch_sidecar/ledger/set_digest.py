"""A digest of a set, which follows a change without reading the rest.

It is the product of the members' hashes modulo a large prime, as in MuHash. A sum would be cheaper,
but whoever may add members can find some whose hashes add up to any value.
"""

import hashlib

PRIME = 2**3072 - 1103717
_SIZE_BYTES = 3072 // 8


class SetDigest:
    """The digest of a set, as members are added and removed."""

    def __init__(self, stored: bytes = b"") -> None:
        """Start from a stored digest. The empty set's digest is empty."""
        self._added, self._removed = int.from_bytes(stored) if stored else 1, 1

    def add(self, member: bytes) -> None:
        self._added = self._added * _number(member) % PRIME

    def remove(self, member: bytes) -> None:
        self._removed = self._removed * _number(member) % PRIME

    def __bytes__(self) -> bytes:
        product = self._added * pow(self._removed, -1, PRIME) % PRIME
        return b"" if product == 1 else product.to_bytes(_SIZE_BYTES)


def _number(member: bytes) -> int:
    return int.from_bytes(hashlib.shake_256(member).digest(_SIZE_BYTES))
