"""What a card tells someone whose approval would not count. The person signed in is `admin`."""

from statelatch import AsyncClient
from tests.console.harness import POLICY, words
from tests.console.same_loop import send, shop

FOR_FINANCE = POLICY.replace(
    "        params: t.Address\n",
    "        params: t.Address\n"
    "        guards: [{name: own, require: 'false', else: review, approvers: {group: finance}}]\n",
)
REFUND, MOVE = ("refund", {"cents": 9000}), ("change_address", {"address": "1 New Road"})
OWN_CALL = "admin proposed the call or is its user, so someone else must approve it"
NOT_ASKED = "the review asks a reviewer of the group finance, and not admin"


async def test_a_card_says_why_a_reviewer_cannot_approve_it_and_when_it_is_too_late(tmp_path):
    async with (
        shop(tmp_path, FOR_FINANCE) as (sidecar, http),
        AsyncClient(sidecar.address, token=sidecar.token) as as_admin,
    ):

        async def card(client, subject, call):
            session = await client.open_session(subject, subject=subject)
            asked = (await session.propose(*call)).decision_id
            return asked, await http.get(f"/reviews/{asked}")

        for client, subject, call, why in [
            (as_admin, "user-1", REFUND, OWN_CALL),
            (sidecar.client, "admin", REFUND, OWN_CALL),
            (sidecar.client, "user-2", MOVE, NOT_ASKED),
        ]:
            _, page = await card(client, subject, call)
            assert f"You cannot approve it: {why}." in words(page)
            assert 'value="approve"' not in page.text

        asked, page = await card(sidecar.client, "user-3", REFUND)
        assert "You cannot approve it" not in words(page) and 'value="approve"' in page.text
        sidecar.clock.advance(30 * 86400)
        late = await send(http, key=asked, act="approve")
        assert late.status_code == 410
        assert "Your answer came too late: the review has expired." in words(late)
