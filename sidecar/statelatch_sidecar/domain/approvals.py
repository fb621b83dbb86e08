"""Who must approve a review, and whose approvals count."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from statelatch_sidecar.domain.commands import Resolve
from statelatch_sidecar.domain.values import Frozen


class Approvers(Frozen, frozen=True):
    """People whose approval a guard asks for. By default, any one reviewer."""

    # The session's end user, in place of reviewers.
    user: bool = False
    group: str = ""
    count: int = 1

    def admits(self, person: "Person") -> bool:
        return self.user == person.is_user and (not self.group or self.group in person.groups)

    def describe(self, count: int | None = None) -> str:
        """Name them, as in "2 reviewers of the group `finance`"."""
        count = self.count if count is None else count
        reviewers = "a reviewer" if count == 1 else f"{count} reviewers"
        of_group = f" of the group `{self.group}`" if self.group else ""
        return "the user" if self.user else reviewers + of_group


ANY_REVIEWER = Approvers()


def check_group(name: str) -> str:
    """Return a group's name, or raise `ValueError` if it cannot be one."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
        raise ValueError("a group's name is up to 64 of `a-z`, `0-9`, `_` and `-`, a letter first")
    return name


class Person(NamedTuple):
    """Someone who answers a review."""

    # For the end user, the host that speaks for them.
    actor: str
    groups: tuple[str, ...] = ()
    is_user: bool = False

    @property
    def identity(self) -> str | None:
        """What makes two answers one person's. A session has one user, whichever host speaks."""
        return None if self.is_user else self.actor.casefold()


def requesters(proposer: str, subject: str) -> tuple[str, str]:
    """Return the identities that cannot approve a call as reviewers: its proposer and its user."""
    return proposer.casefold(), subject.casefold()


class Answer(Frozen, frozen=True):
    """One person's answer to a review."""

    command: Resolve
    actor: str
    time_us: int
    # The version of the review that it is about. For an edit, the version that it made.
    version: int = 1
    is_edit: bool = False

    @property
    def person(self) -> Person:
        return Person(self.actor, self.command.groups, self.command.by_user)


class Tally(NamedTuple):
    """The approvals that count towards one `Approvers`."""

    approvers: Approvers
    people: tuple[Person, ...]

    @property
    def missing(self) -> int:
        return max(self.approvers.count - len(self.people), 0)

    def waits_for(self, person: Person) -> bool:
        is_new = all(other.identity != person.identity for other in self.people)
        return self.missing > 0 and is_new and self.approvers.admits(person)


def tally(approvers: Approvers, approvals: Iterable[Answer]) -> Tally:
    """Return the people whose approvals count towards `approvers`, each person once."""
    admitted = (answer.person for answer in approvals if approvers.admits(answer.person))
    return Tally(approvers, tuple({person.identity: person for person in admitted}.values()))


def describe_missing(tallies: Iterable[Tally]) -> str:
    """Name those who have yet to approve. Empty when all have approved."""
    return " and ".join(t.approvers.describe(t.missing) for t in tallies if t.missing)
