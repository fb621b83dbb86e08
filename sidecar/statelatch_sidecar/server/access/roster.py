"""The roster: who each token or client certificate stands for, and what each group may do.

The file holds digests, so whoever can read it still has no token.
"""

import hashlib
import re
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Annotated, Any, NamedTuple

import msgspec
from ruamel.yaml import YAML

from statelatch_sidecar.domain.approvals import check_group
from statelatch_sidecar.domain.record import SIDECAR

# The actors that the sidecar itself puts in records.
ADMIN_NAME, LOCAL_NAME = "admin", "local"
# The `sso_name` of a caller who has no account at the sign-in provider.
NO_ACCOUNT = "none"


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
    # The groups for which a reviewer can approve.
    groups: list[str] = []
    # The same person's name at the sign-in provider, or `NO_ACCOUNT`.
    sso_name: str | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        _check_groups(self.name, self.roles, self.groups)
        if self.sso_name is not None:
            check_name(self.sso_name)
        if bool(self.sha256) == bool(self.certificate):
            raise ValueError(f"`{self.name}` needs one of `sha256` and `certificate`")
        if (self.sha256 or "").lower() == digest(""):
            raise ValueError(f"`{self.name}` has the digest of an empty token; make it again")


class SsoGroup(msgspec.Struct, forbid_unknown_fields=True):
    """A group at the sign-in provider, and what the roster file gives its members."""

    sso_group: Annotated[str, msgspec.Meta(min_length=1)]
    roles: Annotated[list[Role], msgspec.Meta(min_length=1)]
    groups: list[str] = []

    def __post_init__(self) -> None:
        _check_groups(self.sso_group, self.roles, self.groups)
        if Role.AGENT in self.roles:
            raise ValueError(f"`{self.sso_group}` is people, so it cannot have the `agent` role")


class Roster(NamedTuple):
    """A roster file's entries, by their credential."""

    by_digest: dict[str, RosterEntry]
    by_certificate: dict[bytes, RosterEntry]
    sso_groups: list[SsoGroup]
    # By a name at the provider, in lower case: that person's name in the roster. None where the
    # roster has that name for somebody else.
    sso_names: dict[str, str | None]

    def with_certificate(self, names: Iterable[bytes]) -> RosterEntry | None:
        """Return the file's first entry that has one of a certificate's names."""
        own = set(names)
        return next((entry for name, entry in self.by_certificate.items() if name in own), None)


def check_name(name: str) -> None:
    """Raise `ValueError` unless a caller may have this name."""
    if not (0 < len(name) <= 128 and name.isprintable()):
        raise ValueError("a name is 1 to 128 characters on one line")
    if name != name.strip():
        raise ValueError(f"the name `{name}` starts or ends with a space")
    if name.lower() in (ADMIN_NAME, LOCAL_NAME, SIDECAR):
        raise ValueError(f"the name `{name}` is the sidecar's own; choose another")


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
    lines = _converted(document or [], list[dict[str, Any]], "$")
    read = [
        _converted(line, SsoGroup if "sso_group" in line else RosterEntry, f"$[{index}]")
        for index, line in enumerate(lines)
    ]
    entries = [entry for entry in read if isinstance(entry, RosterEntry)]
    sso_groups = [group for group in read if isinstance(group, SsoGroup)]
    if any(Role.REVIEWER in group.roles for group in sso_groups):
        _check_reviewers_have_one_name(entries)
    roster = Roster({}, {}, sso_groups, _sso_names(entries))
    for entry in entries:
        if entry.sha256:
            first = roster.by_digest.setdefault(entry.sha256.lower(), entry)
        else:
            first = roster.by_certificate.setdefault(str(entry.certificate).encode(), entry)
        if first is not entry:
            raise ValueError(f"`{first.name}` and `{entry.name}` have one credential; remove one")
    return roster


def _converted(value: Any, kind: Any, place: str) -> Any:
    """Return a YAML value as a type. Raises `ValueError` that names the value's place."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        # It quotes an unknown key or role, and a word this long may be a token.
        text = re.sub(r"[\w+/=-]{24,}", "...", str(error))
    raise ValueError(text.replace("`$", f"`{place}") if "`$" in text else f"{text} - at `{place}`")


def _check_groups(name: str, roles: list[Role], groups: list[str]) -> None:
    for group in groups:
        check_group(group)
    if groups and Role.REVIEWER not in roles:
        raise ValueError(f"`{name}` has groups, so it needs the `reviewer` role")


def _check_reviewers_have_one_name(entries: list[RosterEntry]) -> None:
    """Require an `sso_name` of every reviewer, since approvals are counted by name."""
    known = {entry.name for entry in entries if entry.sso_name}
    for entry in entries:
        if Role.REVIEWER in entry.roles and entry.name not in known:
            raise ValueError(
                f"`{entry.name}` could approve twice, here and by single sign-on; give the entry "
                f"an `sso_name`: the person's name at the provider, or `{NO_ACCOUNT}`"
            )


def _sso_names(entries: list[RosterEntry]) -> dict[str, str | None]:
    names: dict[str, str | None] = {entry.name.lower(): None for entry in entries}
    for entry in entries:
        if entry.sso_name and entry.sso_name != NO_ACCOUNT:
            first = names[entry.sso_name.lower()] = names.get(entry.sso_name.lower()) or entry.name
            if first != entry.name:
                raise ValueError(
                    f"`{first}` and `{entry.name}` have one `sso_name`; give the person one name"
                )
    return names
