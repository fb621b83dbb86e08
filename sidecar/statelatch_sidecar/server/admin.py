"""`AdminService`: the RPCs with which an operator inspects and repairs a sidecar."""

from functools import partial

from statelatch.v1 import admin_service_pb2 as pb
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.runtime.backups import Backups
from statelatch_sidecar.runtime.reload import Reloader
from statelatch_sidecar.runtime.retention.eraser import Eraser
from statelatch_sidecar.runtime.retention.erasure import ErasureRequest
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import replies, requests
from statelatch_sidecar.server.access.caller import Caller
from statelatch_sidecar.server.checks import checked_comment, checked_id, invalid, required_comment
from statelatch_sidecar.server.session_list import page_of_sessions


class AdminService:
    """The RPCs of an operator. Each takes a request and its caller."""

    def __init__(
        self, runtime: Runtime, reloader: Reloader, backups: Backups | None, eraser: Eraser
    ) -> None:
        self._runtime = runtime
        self._reloader = reloader
        self._backups = backups
        self._eraser = eraser

    async def get_policy(
        self, _request: pb.GetPolicyRequest, _caller: Caller
    ) -> pb.GetPolicyResponse:
        policy, text = self._runtime.policy, self._runtime.policy.text
        return pb.GetPolicyResponse(
            name=policy.name,
            version=policy.version,
            yaml=text.yaml,
            protos=text.protos,
            imports=text.imports,
            pins_json=text.pins,
            settings=text.settings,
        )

    async def reload_policy(
        self, _request: pb.ReloadPolicyRequest, caller: Caller
    ) -> pb.ReloadPolicyResponse:
        plan = await self._reloader.reload(caller.actor)
        return pb.ReloadPolicyResponse(
            version=self._runtime.policy.version,
            changed=plan is not None,
            moved_count=len(plan.sessions) if plan else 0,
            notes=plan.notes if plan else (),
        )

    async def get_entity(
        self, request: pb.GetEntityRequest, caller: Caller
    ) -> pb.GetEntityResponse:
        session_id, shared_key = _owner(request)
        command = commands.GetEntity(session_id, checked_id("entity", request.entity), shared_key)
        view = (await self._runtime.run(command, caller.actor)).session
        show = partial(
            replies.entity, view, request.entity, request.entity_view, reveal=request.reveal
        )
        return pb.GetEntityResponse(entity=await self._runtime.read_view(view, show))

    async def list_sessions(
        self, request: pb.ListSessionsRequest, caller: Caller
    ) -> pb.ListSessionsResponse:
        sessions, next_token = await page_of_sessions(self._runtime, request, caller)
        return pb.ListSessionsResponse(sessions=sessions, next_page_token=next_token)

    async def erase_subject(
        self, request: pb.EraseSubjectRequest, caller: Caller
    ) -> pb.EraseSubjectResponse:
        subject = checked_id("subject", request.subject, required=False)
        session_id = checked_id("session_id", request.session_id, required=False)
        if bool(subject) == bool(session_id):
            raise invalid("set either `subject` or `session_id`")
        comment = required_comment(request.comment, "say why this is erased")
        asked = ErasureRequest(subject, session_id, comment, caller.actor)
        erasure, archived_count, backups = await self._eraser.erase(asked)
        return pb.EraseSubjectResponse(
            session_count=erasure.session_count,
            record_count=erasure.record_count,
            erased_entities=erasure.erased_entities,
            kept_entities=erasure.kept_entities,
            archived_record_count=archived_count,
            backups=map(str, backups),
        )

    async def correct_entity(
        self, request: pb.CorrectEntityRequest, caller: Caller
    ) -> pb.CorrectEntityResponse:
        comment = required_comment(request.comment, "say why the entity is corrected")
        session_id, shared_key = _owner(request)
        command = requests.write(
            request,
            self._runtime,
            session_id,
            shared_key=shared_key,
            by_admin=True,
            comment=comment,
        )
        reply = await self._runtime.run(command, caller.actor)
        show = partial(replies.entity, reply.session, request.entity)
        entity = await self._runtime.read_view(reply.session, show)
        return pb.CorrectEntityResponse(entity=entity, duplicate=reply.duplicate)

    async def remove_labels(
        self, request: pb.RemoveLabelsRequest, caller: Caller
    ) -> pb.RemoveLabelsResponse:
        session_id = checked_id("session_id", request.session_id)
        request_id = checked_id("request_id", request.request_id)
        labels = tuple(checked_id("labels", label) for label in dict.fromkeys(request.labels))
        if not labels:
            raise invalid("`labels` is required: name at least one")
        comment = required_comment(request.comment, "say why the labels are removed")
        decision_id = self._runtime.decision_id(session_id, request_id)
        command = commands.RemoveLabels(session_id, decision_id, labels, request_id, comment)
        reply = await self._runtime.run(command, caller.actor)
        session = replies.session(reply.session, ENTITY_VIEW_NONE)
        return pb.RemoveLabelsResponse(session=session, duplicate=reply.duplicate)

    async def resume_agent(
        self, request: pb.ResumeAgentRequest, caller: Caller
    ) -> pb.ResumeAgentResponse:
        request_id = checked_id("request_id", request.request_id)
        decision_id = self._runtime.decision_id("", request_id)
        command = commands.Resume(decision_id, request_id, checked_comment(request.comment))
        progress = (await self._runtime.run(command, caller.actor)).decision_state
        assert progress
        return pb.ResumeAgentResponse(resumed=not progress.decision.findings)

    async def create_backup(
        self, request: pb.CreateBackupRequest, _caller: Caller
    ) -> pb.CreateBackupResponse:
        request_id = checked_id("request_id", request.request_id)
        if self._runtime.store.shared:
            raise CallError(Cause.BACKUP_FAILED, "back PostgreSQL up with its own tools")
        if self._backups is None:
            raise CallError(Cause.BACKUP_FAILED, "start the sidecar with --backups FOLDER")
        path, tip = await self._backups.create(request_id)
        return pb.CreateBackupResponse(
            folder=str(path.absolute()), record_count=tip.sequence, last_hash=tip.hash
        )


def _owner(request: pb.GetEntityRequest | pb.CorrectEntityRequest) -> tuple[str, str]:
    """Return the session id and the shared key by which a request names an entity."""
    if not (request.session_id or request.shared_key):
        raise invalid("set `session_id` or `shared_key`")
    return (
        checked_id("session_id", request.session_id, required=False),
        checked_id("shared_key", request.shared_key, required=False),
    )
