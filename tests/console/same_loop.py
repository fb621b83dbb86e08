"""Sidecars and a console on the test's own event loop, so that the test can set the clock."""

import contextlib
import re
import uuid

import grpc
import httpx2

from statelatch import AsyncClient
from statelatch_sidecar.console import app
from statelatch_sidecar.console.sign_ins import SignIns
from statelatch_sidecar.console.site import PublicSite
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.clock import system_clock
from statelatch_sidecar.runtime.retention.schedule import RetentionSchedule, RetentionSettings
from tests.console.harness import POLICY, words, write_files
from tests.support.sidecars import Clock, served

URL, TOKEN = "http://localhost", "t" * 64


@contextlib.asynccontextmanager
async def shop(folder, policy=POLICY, store_url="", names="a"):
    """Gives the sidecars, each with a `client`, and an admin at a console that uses all in turn."""
    write_files(folder, policy)
    loaded, clock = load_policy(folder / "policy.yaml", {}), Clock(system_clock() - 600_000_000)
    async with contextlib.AsyncExitStack() as stack:
        enter, sidecars = stack.enter_async_context, []
        for name in names:
            # Otherwise each would make a token of its own.
            (folder / name).mkdir()
            (folder / name / "admin.token").write_text(TOKEN)
            options = {"store_url": store_url, "instance": name}
            sidecars.append(sidecar := await enter(served(loaded, folder / name, clock, **options)))
            sidecar.client = await enter(AsyncClient(sidecar.address))
        target = "ipv4:" + ",".join(sidecar.address for sidecar in sidecars)
        in_turn = [("grpc.lb_policy_name", "round_robin")]
        channel = await enter(grpc.aio.insecure_channel(target, in_turn))
        console = httpx2.ASGITransport(
            app.application(channel, PublicSite(URL, local=True), SignIns())
        )
        http = await enter(
            httpx2.AsyncClient(transport=console, base_url=URL, headers={"origin": URL})
        )
        await http.post("/sign-in", data={"token": TOKEN})
        yield *sidecars, http


async def read(http, path):
    response = await http.get(path)
    assert response.status_code == 200, (path, words(response))
    return words(response)


async def drop_bodies(sidecar):
    sidecar.clock.advance(10)
    await RetentionSchedule(sidecar.runtime, RetentionSettings(None, every_us=1, bodies_us=1)).run()


async def counted_overview(http, query=""):
    """The overview's response, once it has read the whole ledger."""
    while "Still counting" in (page := await http.get(f"/overview{query}")).text:
        pass
    assert page.status_code == 200, words(page)
    return page


async def send(http, **members):
    """Post a card's form."""
    [key, *_] = re.findall('name="form_key" value="(.*?)"', (await http.get("/reviews")).text)
    own = {"form_key": key, "request_id": uuid.uuid4().hex}
    return await http.post("/reviews", data=own | members)
