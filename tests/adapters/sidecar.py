"""The suite's one sidecar: a process from the main environment, which this one cannot import."""

import contextlib
import json
import os
import re
import shutil
import subprocess

import grpc

from statelatch.v1.admin_service_pb2 import ReloadPolicyRequest
from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch.v1.agent_service_pb2 import GetSessionRequest
from statelatch.v1.agent_service_pb2_grpc import AgentServiceStub
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch.v1.record_pb2 import RECORD_KIND_EVENT, RecordFilter
from statelatch.v1.review_service_pb2_grpc import ReviewServiceStub
from tests.client import approvals
from tests.support import ROOT
from tests.support.waiting import eventually

_STATELATCH = [ROOT / ".venv/bin/python", "-m", "statelatch_sidecar"]


class Sidecar:
    """A running sidecar, as its reviewers, auditors and administrators use it."""

    def __init__(self, address, channel, policy, data):
        self.address, self._policy = address, policy
        self.agent, self.audit = AgentServiceStub(channel), AuditServiceStub(channel)
        self.review, self.administer = ReviewServiceStub(channel), AdminServiceStub(channel)
        self.admin = (("authorization", f"Bearer {(data / 'admin.token').read_text().strip()}"),)

    def session(self, session_id):
        return self.agent.GetSession(GetSessionRequest(session_id=session_id)).session

    def records(self, session_id, *kinds):
        of_session = RecordFilter(session_id=session_id, kinds=kinds)
        wanted = ListRecordsRequest(filter=of_session, reveal=True)
        return list(self.audit.ListRecords(wanted, metadata=self.admin).records)

    def commands(self, session_id, *kinds):
        return [json.loads(each.body_json)["command"] for each in self.records(session_id, *kinds)]

    def user_messages(self, session_id):
        told = self.commands(session_id, RECORD_KIND_EVENT)
        return [json.loads(each["data_json"])["text"] for each in told]

    def answer(self, session_id, *, approve=True):
        return approvals.answer(self, session_id, approve=approve)

    def approve(self, decision_id, **changes):
        return approvals.approve(self, decision_id, **changes)

    def paused(self):
        return approvals.paused(self, "open_carefully")

    @contextlib.contextmanager
    def in_shadow_mode(self):
        original = self._policy.read_text()
        self._reload(f"mode: shadow\n{original}")
        try:
            yield
        finally:
            self._reload(original)

    def _reload(self, text):
        self._policy.write_text(text)
        self.administer.ReloadPolicy(ReloadPolicyRequest(), metadata=self.admin)


@contextlib.contextmanager
def spawned(source, folder, env=None):
    """Serve a copy of the policy in the folder `source`."""
    policy = shutil.copytree(source, folder / "policy") / "policy.yaml"
    data, log = folder / "data", folder / "log"
    serve = ["serve", policy, "--data", data, "--listen", "127.0.0.1:0", "--watch", "off"]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*_STATELATCH, *serve], stdout=output, stderr=output, env=os.environ | (env or {})
        )

    def listening():
        assert process.poll() is None, log.read_text()
        return re.search(r"listening on (\S+)\s", log.read_text())

    with process:
        try:
            address = eventually(listening)[1]
            with grpc.insecure_channel(address) as channel:
                yield Sidecar(address, channel, policy, data)
        finally:
            process.terminate()
