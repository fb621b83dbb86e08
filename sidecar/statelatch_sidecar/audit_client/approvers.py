"""A review's approvers, in words."""

from collections.abc import Iterable

from statelatch.v1 import review_service_pb2 as pb
from statelatch_sidecar.domain.approvals import Approvers


def describe_approvers(approvers: pb.Approvers) -> str:
    """Name the approvers, and those of them who have approved."""
    asked = _named(approvers, approvers.count)
    if not approvers.approved_by:
        return asked
    return f"{asked}: approved" + f" by {', '.join(approvers.approved_by)}" * (not approvers.user)


def describe_missing(required: Iterable[pb.Approvers]) -> str:
    """Name those who have yet to approve. Empty when all have approved."""
    missing = ((each, each.count - len(each.approved_by)) for each in required)
    return " and ".join(_named(each, count) for each, count in missing if count > 0)


def _named(approvers: pb.Approvers, count: int) -> str:
    return Approvers(approvers.user, approvers.group, count).describe()
