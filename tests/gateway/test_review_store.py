"""Open reviews, for gateways that use a running sidecar."""

import asyncio
import stat
from contextlib import closing
from uuid import uuid4

from statelatch import AsyncClient
from statelatch.v1.review_service_pb2 import ResolveReviewRequest
from statelatch_sidecar.gateway.proposals import ToolProposal, decide
from statelatch_sidecar.gateway.review_store import ReviewStore, default_folder
from tests.gateway.harness import answer, over_http, over_stdio, said


async def test_an_approval_outlasts_a_restart_with_no_data_folder(sidecar, bank, log, state_home):
    options = ["--sidecar", sidecar.address, "--url", bank]
    async with over_stdio(*options, session_id="restarted") as agent:
        await agent.call("login")
        review = await agent.call("pay", cents=500)
    answer(sidecar, review, approve=True)
    async with over_http(*options, "--session", "restarted") as gateway, gateway.agent() as agent:
        assert said(await agent.call("pay", cents=500)) == "done"
    assert [call["tool"] for call in log.calls] == ["login", "pay"]
    [file] = state_home.rglob("gateway.db")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


async def test_of_two_gateways_that_share_a_review_only_one_gets_its_grant(sidecar, tmp_path):
    async with AsyncClient(sidecar.address) as client:
        session = await client.open_session(uuid4().hex)
        await session.report((await session.propose("login", {})).decision_id, "ok")
        proposal = ToolProposal(session, "turn", "pay", {"cents": 500})
        with closing(ReviewStore(tmp_path)) as one, closing(ReviewStore(tmp_path)) as other:
            review = await decide(proposal, one, execute=False)
            approval = ResolveReviewRequest(
                request_id="yes", decision_id=review.decision_id, approve=True
            )
            sidecar.review.ResolveReview(approval, metadata=sidecar.admin)
            answers = await asyncio.gather(
                *(decide(proposal, store, execute=False) for store in (one, other))
            )
    assert [each.decision_id for each in answers if each.grant] == [review.decision_id]


def test_each_sidecar_has_its_own_folder_and_a_gateway_starts_without(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert default_folder("one:1") == default_folder("one:1") != default_folder("one:2")
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert default_folder("one:1") is None
    assert "give --data" in caplog.text
