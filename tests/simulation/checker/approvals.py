"""Whether a review is approved, worked out from the answers in the ledger."""

from tests.simulation.checker.promises import AS_SEEN, require

USER = "the user"
# By guard: whether a person may answer for it, and how many must approve.
_APPROVERS = {
    "cap": (lambda person: "finance" in groups_of(person), 2),
    "sure": (lambda person: person != USER, 1),
    "agreed": (lambda person: person == USER, 1),
}


def groups_of(actor):
    """The roster. Hosts are in the group too, so that only their being proposers stops them."""
    return {"finance"} if actor.startswith(("finance", "host")) else set()


class Approvals:
    def __init__(self, proposer, guards):
        self.version = 1
        self._proposer, self._first, self._shown = proposer, set(guards), set(guards)
        # By guard that has ever failed, who has approved the present version for it.
        self._given = {guard: set() for guard in guards}

    def check(self, person, command):
        """Any answer that the ledger holds must have been one that the review could take."""
        asked = any(_APPROVERS[guard][0](person) for guard in self._given)
        require(asked, AS_SEEN, f"{person} answered, and was not asked")
        require(
            command.get("version", 1) == self.version, AS_SEEN, "an earlier version was answered"
        )
        own = command["approve"] and person == self._proposer
        require(not own, AS_SEEN, f"{person} approved their own proposal")

    def approve(self, person, unseen=()):
        for guard, people in self._given.items():
            if _APPROVERS[guard][0](person) and guard not in unseen:
                people.add(person)

    def edit(self, person, guards):
        unseen = set(guards) - self._shown - self._first
        self.version, self._shown = self.version + 1, set(guards)
        self._given = {guard: set() for guard in (*self._given, *guards)}
        self.approve(person, unseen)

    @property
    def complete(self):
        return all(len(people) >= _APPROVERS[guard][1] for guard, people in self._given.items())
