"""Signing in, and signing in again, in headless Chromium."""

import contextlib

import pytest
from playwright.sync_api import expect

from statelatch import Client
from statelatch.v1.record_pb2 import RECORD_KIND_REVIEW
from tests.console.browsing import card, press
from tests.console.company import company_in, write_files
from tests.console.harness import POLICY, ask, console_process, lose
from tests.support.balancer import balanced
from tests.support.certificates import issuer_in
from tests.support.oidc import CLIENT_SECRET, provider_in
from tests.support.ports import kept_port
from tests.support.sidecars import spawned

TWO_APPROVERS = POLICY.replace(
    "else: review\n", "else: review\n            approvers: {group: finance, count: 2}\n"
)


@pytest.fixture(scope="module")
def company(portal, tmp_path_factory):
    with company_in(portal, tmp_path_factory.mktemp("company")) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Open an address in a browser of its own. A script's error or a blocked load fails."""
    faults = []
    with contextlib.ExitStack() as contexts:

        def open_page(address, **options):
            context = contexts.enter_context(browser.new_context(**options))
            context.on("weberror", lambda error: faults.append(error.error))
            context.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
            page = context.new_page()
            page.goto(address)
            return page

        yield open_page
    assert not faults


def by_provider(page, account="it-1"):
    page.get_by_role("link", name="Continue with single sign-on").click()
    page.get_by_label("Account").fill(account)
    press(page, "Continue")
    expect(page.locator(".who")).to_be_visible()


def by_token(page):
    page.get_by_text("Use a token instead").click()
    page.get_by_label("Token").fill("lead")
    press(page, "Sign in")
    expect(page.locator(".who")).to_be_visible()


def in_a_new_tab(page, sign_in):
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in again, in a new tab").click()
    sign_in(tab := opened.value)
    expect(tab.get_by_role("heading", name="You are signed in again")).to_be_visible()
    expect(page.get_by_role("link", name="Sign in again")).to_have_count(0)
    tab.close()


def test_single_sign_on_leads_to_the_page_and_signing_out_lets_another_in(company, visit):
    asked = ask(company.session())
    page = visit(address := f"{company.url}/reviews/{asked}")
    by_provider(page, "finance-1")
    expect(page).to_have_url(address)
    press(page, "Approve")
    expect(page.locator("main")).to_contain_text("You approved")
    [answer] = company.records(decision_id=asked, kinds=[RECORD_KIND_REVIEW])
    assert answer.actor == "finance-1@corp.invalid"

    press(page, "Sign out")
    by_provider(page, "finance-2")
    expect(page.locator(".who")).to_contain_text("desk-2")


@pytest.mark.parametrize("sign_in", [by_provider, by_token])
def test_comments_in_the_queue_survive_the_end_of_a_sign_in(company, visit, sign_in):
    asked = [ask(company.session()) for _ in range(2)]
    sign_in(page := visit(f"{company.url}/reviews"))
    cards = [card(page, key) for key in asked]
    for key, each in zip(asked, cards, strict=True):
        each.get_by_label("Comment").fill(f"About {key}.")

    page.context.clear_cookies()
    press(cards[0], "Approve")
    expect(cards[0]).to_contain_text("Your sign-in has ended")
    in_a_new_tab(page, sign_in)
    for key, each in zip(asked, cards, strict=True):
        press(each, "Approve")
        expect(each).to_contain_text("You approved")
        [answer] = company.records(decision_id=key, kinds=[RECORD_KIND_REVIEW])
        assert f"About {key}." in answer.message


def test_what_a_refusal_gave_back_survives_too(company, visit):
    by_token(page := visit(f"{company.url}/reviews/{lose(company.session())}"))
    page.get_by_label("It ran").check()
    page.get_by_label("Cents").fill("many")
    page.get_by_label("Comment").fill("The bank confirms it.")
    press(page, "Settle and release")
    expect(page.locator("output.bad")).to_contain_text("whole number")

    page.context.clear_cookies()
    in_a_new_tab(page, by_token)
    expect(page.get_by_label("Comment")).to_have_value("The bank confirms it.")
    page.get_by_label("Cents").fill("100")
    press(page, "Settle and release")
    expect(page.locator("main")).to_contain_text("You released it")


def test_a_correction_survives_a_restart_of_the_console(company, visit):
    session = company.session()
    field = f"/field?session={session.session_id}&entity=account&field=address"
    with company.spare_console() as url:
        by_token(page := visit(url + field))
        page.get_by_label("New value").fill("1 New Street")
        page.get_by_label("Why").fill("They moved.")
    with company.spare_console():
        # The page finds out by itself, and stays.
        expect(page.get_by_role("alert")).to_contain_text("What you typed stays on this page")
        press(page, "Save the correction")
        expect(page.get_by_role("heading", name="Your sign-in has ended")).to_be_visible()
        in_a_new_tab(page, by_provider)
        press(page, "Send it now")
        expect(page.locator("main")).to_contain_text("1 New Street")
    made = company.records(session_id=session.session_id)[-1]
    assert made.actor == "it-1@corp.invalid" and "They moved." in made.message


def test_two_people_approve_behind_a_tls_proxy_on_a_fleet(tmp_path, database, visit, monkeypatch):
    issue = issuer_in(tmp_path)
    certificate = issue("127.0.0.1", authority := issue("authority"))
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    write_files(tmp_path, TWO_APPROVERS)
    (tmp_path / "secret").write_text(f"{CLIENT_SECRET}\n")
    with contextlib.ExitStack() as running:
        start = running.enter_context
        public_port, fleet_port = start(kept_port()), start(kept_port())
        # Another site than the provider's, as it would be, so the cookies' SameSite counts.
        url, fleet = f"https://localhost:{public_port}", f"127.0.0.1:{fleet_port}"
        provider = start(provider_in(tmp_path, url, certificate=certificate))
        flags = ("--roster", tmp_path / "roster.yaml", "--store", database, *provider.flags)
        first, second = (
            start(spawned(tmp_path / "policy.yaml", tmp_path / n, *flags, "--instance", n))
            for n in ("first", "second")
        )
        start(balanced(fleet_port, [first.address, second.address]))
        secret = ("--oidc-client-secret-file", tmp_path / "secret")
        own, _ = start(console_process("--sidecar", fleet, "--url", url, *provider.flags, *secret))
        start(balanced(public_port, [own.removeprefix("http://")], certificate))
        client = start(Client(second.address))
        asked = ask(client.open_session("s1", subject="user-1"))

        pages = [visit(f"{url}/reviews/{asked}", ignore_https_errors=True) for _ in range(2)]
        for page, account in zip(pages, ("finance-1", "finance-2"), strict=True):
            by_provider(page, account)
        [cookie] = pages[0].context.cookies(url)
        assert (cookie["name"], cookie["secure"]) == (f"__Host-statelatch-{public_port}", True)
        press(pages[0], "Approve")
        expect(pages[0].locator("main")).to_contain_text("You approved")
        assert not client.get_decision(asked).approved

        # The other sidecar has seen nobody sign in, and verifies the person for itself.
        first.process.terminate()
        first.process.wait()
        press(pages[1], "Approve")
        expect(pages[1].locator("main")).to_contain_text("You approved")
        assert client.get_decision(asked).approved
