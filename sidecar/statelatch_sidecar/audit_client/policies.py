"""The policies that records name, loaded from the text that the ledger keeps of each."""

import asyncio

from statelatch.v1.audit_service_pb2 import GetRecordRequest, GetStatusRequest
from statelatch_sidecar.audit_client.reader import AuditCaller
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError

_KEPT = 16


class PolicyCache:
    """The policies that were loaded last. A version is a digest, so no entry is ever stale."""

    def __init__(self) -> None:
        self._loaded: dict[str, Policy | None] = {}

    async def get(self, audit: AuditCaller, version: str) -> Policy | None:
        """Return the policy of a version, or None if this release cannot load it."""
        if version not in self._loaded:
            reply = await audit.call("GetRecord", GetRecordRequest(policy_version=version))
            text = AuditRecord.of(reply.record).body.policy
            policy = await asyncio.to_thread(_load, text) if text else None
            self._loaded = dict([*self._loaded.items(), (version, policy)][-_KEPT:])
        return self._loaded[version]

    async def in_effect(self, audit: AuditCaller) -> Policy | None:
        status = await audit.call("GetStatus", GetStatusRequest())
        return await self.get(audit, status.policy_version)


def _load(text: PolicyText) -> Policy | None:
    try:
        return load_stored_policy(text)
    except PolicyError:
        return None
