"""Whether a review is approved, worked out from the answers in the ledger."""

import json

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


def grounds_of(decision, header):
    """What a version rests on, of all that can differ between two: the policy, and whose cap."""
    payee = json.loads(decision.command["params_json"])["payee"]
    return {header["policy_version"], *([payee] if "cap" in decision.judgement.doubts else [])}


class Approvals:
    def __init__(self, proposer, guards, grounds):
        self.version, self._grounds = 1, grounds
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

    def edit(self, person, guards, grounds):
        unseen = set(guards) - self._shown - self._first
        if not grounds <= self._grounds:
            unseen = set(_APPROVERS)
        self.version, self._shown, self._grounds = self.version + 1, set(guards), grounds
        self._given = {guard: set() for guard in (*self._given, *guards)}
        self.approve(person, unseen)

    @property
    def complete(self):
        return all(len(people) >= _APPROVERS[guard][1] for guard, people in self._given.items())
