"""The roster: who each token or client certificate stands for, and their roles.

The file holds digests, so whoever can read it still has no token.
"""

import hashlib
import re
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Annotated, NamedTuple

import msgspec
from ruamel.yaml import YAML

from statelatch_sidecar.domain.approvals import check_group
from statelatch_sidecar.domain.record import SIDECAR

# The actors that the sidecar itself puts in records.
ADMIN_NAME, LOCAL_NAME = "admin", "local"


class Role(StrEnum):
    """The right to call one service."""

    AGENT = auto()
    REVIEWER = auto()
    AUDITOR = auto()
    ADMIN = auto()


class RosterEntry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One caller in the roster file, with a token's digest or a certificate's name."""

    name: str
    roles: Annotated[list[Role], msgspec.Meta(min_length=1)]
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F]{64}$")] | None = None
    # A subject alternative name of the client's certificate.
    certificate: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    # Those for which a reviewer can approve.
    groups: list[str] = []

    def __post_init__(self) -> None:
        if not (0 < len(self.name) <= 128 and self.name.isprintable()):
            raise ValueError("a name is 1 to 128 characters on one line")
        if self.name != self.name.strip():
            raise ValueError(f"the name `{self.name}` starts or ends with a space")
        if self.name.lower() in (ADMIN_NAME, LOCAL_NAME, SIDECAR):
            raise ValueError(f"the name `{self.name}` is the sidecar's own; choose another")
        for group in self.groups:
            check_group(group)
        if self.groups and Role.REVIEWER not in self.roles:
            raise ValueError(f"`{self.name}` has groups, so it needs the `reviewer` role")
        if bool(self.sha256) == bool(self.certificate):
            raise ValueError(f"`{self.name}` needs one of `sha256` and `certificate`")
        if (self.sha256 or "").lower() == digest(""):
            raise ValueError(f"`{self.name}` has the digest of an empty token; make it again")


class Roster(NamedTuple):
    """A roster file's entries, by their credential."""

    by_digest: dict[str, RosterEntry]
    by_certificate: dict[bytes, RosterEntry]

    def with_certificate(self, names: Iterable[bytes]) -> RosterEntry | None:
        """Return the file's first entry that has one of a certificate's names."""
        own = set(names)
        return next((entry for name, entry in self.by_certificate.items() if name in own), None)


def digest(token: str) -> str:
    """Return a token's SHA-256. A token is random and long, so it needs no salt or slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()


def parse_roster(data: bytes) -> Roster:
    """Read a roster file. Raises `ValueError`, which quotes no line, as one may hold a token."""
    try:
        document = YAML(typ="safe").load(data)
    except Exception as error:
        # A tag or an odd key raises errors of any class. One that escaped would end the following
        # of the file, and with it every later revocation.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"it is not YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    try:
        entries = msgspec.convert(document or [], list[RosterEntry])
    except msgspec.ValidationError as error:
        # It quotes an unknown key or role, and a word this long may be a token.
        raise ValueError(re.sub(r"[\w+/=-]{24,}", "...", str(error))) from None
    roster = Roster({}, {})
    for entry in entries:
        if entry.sha256:
            first = roster.by_digest.setdefault(entry.sha256.lower(), entry)
        else:
            first = roster.by_certificate.setdefault(str(entry.certificate).encode(), entry)
        if first is not entry:
            raise ValueError(f"`{first.name}` and `{entry.name}` have one credential; remove one")
    return roster
