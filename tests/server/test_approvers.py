"""Approvers, edits and the user's answer, through the API and the roster."""

import json

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2
from statelatch.v1 import review_service_pb2 as review
from statelatch_sidecar.server.access.roster import digest
from statelatch_sidecar.server.sidecar import Security
from tests.server import people
from tests.server.calls import assert_intact, bearer, failure, opening, propose
from tests.support.policies import policy_from
from tests.support.sidecars import served

YAML = people.YAML.replace(
    "customer.limit, else: review}",
    "customer.limit, else: review, approvers: {group: finance, count: 2}}\n"
    "      - {name: agreed, require: params.amount < 50, else: review, approvers: user}",
)
GROUPS = {"first": ["finance"], "second": ["finance"], "outsider": ["legal"]}
NOT_AN_APPROVER = ("PERMISSION_DENIED", "NOT_AN_APPROVER")


@pytest.fixture
async def office(data, tmp_path, store_url):
    roster = tmp_path / "roster.yaml"
    entries = [
        {"name": name, "roles": ["reviewer"], "sha256": digest(name), "groups": groups}
        for name, groups in GROUPS.items()
    ]
    roster.write_text(json.dumps(entries))
    policy = policy_from(YAML, people.PROTO)
    async with served(policy, data, store_url=store_url, security=Security(roster)) as running:
        yield running
        await assert_intact(running)


def approve(office, name, decision_id, **more):
    request = review.ResolveReviewRequest(
        request_id=f"{more}", decision_id=decision_id, approve=True, **more
    )
    return office.review.ResolveReview(request, metadata=bearer(name))


async def read(office, name, decision_id):
    request = review.GetReviewRequest(decision_id=decision_id)
    return (await office.review.GetReview(request, metadata=bearer(name))).review


def user_approves(office, decision_id, version=1):
    request = pb.AnswerUserReviewRequest(
        request_id=f"v{version}", decision_id=decision_id, approve=True, version=version
    )
    return office.agent.AnswerUserReview(request)


async def test_two_approvers_and_an_edit(office):
    asked = await people.ask(office, amount=40)
    assert await failure(approve(office, "outsider", asked)) == NOT_AN_APPROVER
    assert await failure(people.resolve(office, asked)) == NOT_AN_APPROVER
    shown = (await approve(office, "first", asked)).review
    assert shown.approvers[0].approved_by == ["first"] and not shown.decision.approved
    assert shown.cannot_approve and shown.can_reject

    shown = (await approve(office, "second", asked, params_json='{"amount": 30}')).review
    assert (shown.version, shown.approvers[0].approved_by) == (2, ["second"])
    assert (shown.params_json, shown.original.params_json) == ('{"amount":30}', '{"amount":40}')
    assert not (await read(office, "first", asked)).cannot_approve
    late = approve(office, "first", asked, comment="late")
    assert await failure(late) == ("ABORTED", "REVIEW_CHANGED")
    assert await people.waiting(office) == {asked}

    assert (await approve(office, "first", asked, version=2)).review.decision.approved
    granted = await people.claim(office, asked)
    assert granted.grant.params_json == '{"amount":30}'
    assert "`amount` is 30, not 40" in granted.edit_note
    ended = await read(office, "outsider", asked)
    assert [(a.actor, a.version, a.edit) for a in ended.answers] == [
        ("first", 1, False),
        ("second", 2, True),
        ("first", 2, False),
    ]
    assert ended.findings and not (ended.can_reject or ended.decision.HasField("grant"))


async def test_the_host_reads_and_answers_only_reviews_for_the_user(office):
    asked = await people.ask(office, amount=40)
    reading = office.agent.GetUserReview(pb.GetUserReviewRequest(decision_id=asked))
    assert await failure(reading) == NOT_AN_APPROVER
    assert await failure(user_approves(office, asked)) == NOT_AN_APPROVER


async def test_a_waiting_claim_returns_when_the_user_is_to_be_asked_again(office):
    asked = await people.ask(office, amount=90)
    assert (await people.claim(office, asked, wait=people.HOUR, asks_user=True)).awaits_user
    assert not (await user_approves(office, asked)).decision.awaits_user
    waiting = await people.waiter(office, asked, asks_user=True)
    await approve(office, "first", asked, params_json='{"amount": 80}')
    assert (await waiting).decision.awaits_user
    await user_approves(office, asked, version=2)
    await approve(office, "second", asked, version=2)
    assert (await people.claim(office, asked)).grant.params_json == '{"amount":80}'


async def test_a_users_denied_edit_fails_and_is_a_strike(office):
    asked = await people.ask(office, amount=90)
    request = pb.AnswerUserReviewRequest(
        request_id="r", decision_id=asked, approve=True, params_json='{"amount": 900}'
    )
    refused = await failure(office.agent.AnswerUserReview(request))
    assert refused == ("FAILED_PRECONDITION", "CHANGE_REFUSED")
    session = (await office.agent.GetSession(pb.GetSessionRequest(session_id="s1"))).session
    assert session.strikes == 1 and await people.waiting(office) == {asked}


async def test_a_claim_waits_out_a_pause(office):
    asked = await people.ask(office)
    for session_id in ("s2", "s3"):
        await office.agent.OpenSession(opening(session_id, session_id))
        for _ in range(2):
            await propose(office, "forbidden", {}, session_id)
    await approve(office, "first", asked)
    obstacle = (await approve(office, "second", asked)).review.obstacle
    assert obstacle.reason == decision_pb2.REASON_AGENT_PAUSED and obstacle.approval_kept
    kept = await people.claim(office, asked)
    assert (kept.verdict, kept.reason) == (decision_pb2.VERDICT_REVIEW, obstacle.reason)
    waiting = await people.waiter(office, asked)
    await people.resume(office)
    assert (await waiting).decision.HasField("grant")
