"""Signing in to a server that is the SDK's own authorization server too."""

import math
import secrets
import stat
import time

import httpx2
import pytest
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from msgspec.structs import replace

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway import dialling, oauth, upstream
from statelatch_sidecar.gateway.config import OAuthConfig
from statelatch_sidecar.gateway.discovery import list_servers, open_registry
from tests.gateway.harness import in_process, said, sidecar_for
from tests.gateway.shop import BUY, Shop, enforced_import
from tests.server.calls import until
from tests.support.ports import kept_port


class Accounts:
    """What the SDK's authorization server keeps."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.sign_ins, self.consents = 0, True

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.sign_ins += 1
        if not self.consents:
            raise provider.AuthorizeError("access_denied")
        code = secrets.token_hex()
        self.codes[code] = provider.AuthorizationCode(
            **params.model_dump() | {"scopes": []},
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 300,
        )
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        owner = {"client_id": client.client_id, "scopes": []}
        self.access[access] = provider.AccessToken(token=access, **owner)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


@pytest.fixture
def accounts(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(
        oauth, "open_browser", lambda url: httpx2.get(url, follow_redirects=True, trust_env=False)
    )
    return Accounts()


@pytest.fixture
async def shop(port, accounts):
    shop = Shop(port, BUY)
    settings = AuthSettings(
        issuer_url=shop.url.removesuffix("/mcp"),
        resource_server_url=shop.url,
        client_registration_options=ClientRegistrationOptions(enabled=True),
        validate_token_resource=False,
    )
    verifier = provider.ProviderTokenVerifier(accounts)
    async with shop.running(auth=settings, auth_server_provider=accounts, token_verifier=verifier):
        yield shop


async def test_one_sign_in_serves_init_and_the_gateway_through_a_refresh(
    shop, accounts, tmp_path, caplog
):
    # Otherwise only warnings would be searched for the tokens.
    caplog.set_level("INFO")
    policy = await enforced_import(tmp_path, "--url", shop.url, "--server-name", "shop")
    async with sidecar_for(policy) as sidecar, in_process(sidecar, {"shop": shop.config}) as agent:
        assert said(await agent.call("buy")) == "done"
        tokens = [*accounts.access, *accounts.refresh]
        accounts.access.clear()
        assert said(await agent.call("buy")) == "done"
    assert (accounts.sign_ins, len(shop.calls)) == (1, 2)
    [store] = (tmp_path / "state" / "statelatch").iterdir()
    assert stat.S_IMODE(store.stat().st_mode) == 0o600
    assert not any(token in caplog.text for token in tokens)


async def test_the_probe_before_a_call_gives_a_person_all_the_time_to_sign_in_again(
    shop, accounts, monkeypatch
):
    monkeypatch.setattr(dialling, "_PROBE_S", 600)
    async with open_registry({"shop": shop.config}) as registry:
        [server], browser, deadlines = registry.upstreams, oauth.open_browser, []

        def open_browser(url):
            deadlines.extend(scope.deadline for scope in server._dialler._sign_in.limits)
            browser(url)

        monkeypatch.setattr(oauth, "open_browser", open_browser)
        accounts.access.clear()
        accounts.refresh.clear()
        await server.ensure_connected()
    assert (accounts.sign_ins, deadlines) == (2, [math.inf])


async def test_a_client_that_is_registered_by_hand(shop, accounts):
    with kept_port() as port:
        back = f"http://127.0.0.1:{port}/callback"
        accounts.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret="s",
            redirect_uris=[back],
            token_endpoint_auth_method="client_secret_post",
        )
        own = OAuthConfig("ours", "s", redirect_uri=back)
        with pytest.raises(StartError, match="`clientId` needs the `issuer`"):
            await list_servers({"shop": replace(shop.config, oauth=own)})
        own = replace(own, issuer=shop.url.removesuffix("/mcp"))
        await list_servers({"shop": replace(shop.config, oauth=own)})
    assert list(accounts.clients) == ["ours"] and accounts.sign_ins == 1


async def test_a_server_with_a_header_of_its_own_opens_no_browser(shop, accounts, tmp_path):
    with pytest.raises(StartError, match="401"):
        await list_servers({"shop": replace(shop.config, headers={"Authorization": "Bearer x"})})
    assert accounts.sign_ins == 0 and not (tmp_path / "state").exists()


async def test_after_a_refusal_the_gateway_asks_no_more(shop, accounts, monkeypatch):
    accounts.consents = False
    monkeypatch.setattr(upstream, "_RETRY_S", 0.01)
    with kept_port() as port:
        other = Shop(port, BUY)
        servers = {"shop": shop.config, "other": other.config}
        async with other.running(), open_registry(servers) as registry:
            await until(lambda: "needs a sign-in" in registry.upstreams[0].failure)
    assert accounts.sign_ins == 1
