"""Each ledger here is intact in itself. Only the checkpoint tells that it is not the one signed."""

import asyncio
import base64
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from statelatch_sidecar.cli.direct import DirectAudit
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.runtime.clock import system_clock
from tests.server.calls import opening
from tests.support.policies import ORDERING, example
from tests.support.sidecars import served, spawned

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))


def grown(source, data, *session_ids):
    async def serve():
        async with served(example("ordering"), data, system_clock) as sidecar:
            for session_id in session_ids:
                await sidecar.agent.OpenSession(opening(session_id))

    if source:
        shutil.copytree(source, data)
    asyncio.run(serve())


@pytest.fixture(scope="module")
def ledgers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledgers")
    grown(None, folder / "shortened", "first")
    grown(folder / "shortened", folder / "signed", "second")
    grown(folder / "shortened", folder / "rebuilt", "another", "and one more")
    grown(folder / "signed", folder / "longer", "third")
    return folder


@pytest.fixture
def run(ledgers, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has the keys, and a checkpoint of `signed`."""
    monkeypatch.chdir(tmp_path)
    private = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    public = KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "key.pem").write_bytes(private)
    (tmp_path / "public.pem").write_bytes(public)

    def run(command, ledger):
        status = main([*command.split(), "--data", str(ledgers / ledger)])
        return status, "".join(capsys.readouterr())

    assert run(SIGN, "signed") == (0, "Signed 3 records into saved.json.\n")
    return run


SIGN = "checkpoint saved.json --private-key key.pem"
VERIFY = "verify --checkpoint saved.json --public-key public.pem"


def test_a_ledger_that_has_grown_passes_and_is_signed_anew(run):
    assert run(VERIFY, "signed")[0] == run(VERIFY, "longer")[0] == run(SIGN, "longer")[0] == 0
    assert run(VERIFY, "signed")[0] == 1


@pytest.mark.parametrize("ledger", ["shortened", "rebuilt"])
def test_another_history_fails_and_is_never_signed(run, ledger, tmp_path):
    saved = (tmp_path / "saved.json").read_bytes()
    assert run("verify", ledger)[0] == 0
    for command in (VERIFY, SIGN):
        status, told = run(command, ledger)
        assert status == 1 and "record 3" in told and f"the chain was {ledger}" in told
    assert (tmp_path / "saved.json").read_bytes() == saved


@pytest.mark.parametrize("command", [VERIFY, SIGN])
@pytest.mark.parametrize(
    ("verified", "shown"), [("shortened", "signed"), ("rebuilt", "signed"), ("rebuilt", "longer")]
)
def test_a_ledger_that_is_swapped_once_it_is_verified_fails(
    run, ledgers, tmp_path, monkeypatch, command, verified, shown
):
    data, call = shutil.copytree(ledgers / verified, tmp_path / "data"), DirectAudit.call

    async def call_then_swap(folder, rpc, request):
        response = await call(folder, rpc, request)
        if rpc == "VerifyLedger":
            with (
                closing(sqlite3.connect(ledgers / shown / "ledger.db")) as genuine,
                closing(sqlite3.connect(data / "ledger.db")) as forged,
            ):
                genuine.backup(forged)
        return response

    monkeypatch.setattr(DirectAudit, "call", call_then_swap)
    status, told = run(command, data)
    assert status == 1 and "record 3" in told


def test_a_sidecar_is_checked_as_a_folder_is(run, ledgers):
    with spawned(ORDERING, ledgers / "shortened") as sidecar:
        status, told = run(f"{VERIFY} --sidecar {sidecar.address}", "shortened")
    assert status == 1 and "shortened" in told


def test_the_signature_covers_the_documented_text_and_nothing_can_leave_it(run, tmp_path):
    saved = json.loads((tmp_path / "saved.json").read_text())
    [head] = saved["heads"]
    line = f"{head['chain']} {head['sequence']} {head['hash']}"
    text = f"statelatch checkpoint 1\n{saved['time']}\n{line}\n"
    KEY.public_key().verify(base64.b64decode(saved["signature"]), text.encode())
    for change in ({"heads": []}, {"heads": [], "time": f"{saved['time']}\n{line}"}):
        (tmp_path / "saved.json").write_text(json.dumps(saved | change))
        status, told = run(VERIFY, "shortened")
        assert status == 1 and "was changed" in told


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("verify --checkpoint saved.json", "both"),
        ("verify --checkpoint saved.json --public-key key.pem", "not an Ed25519 public key"),
        ("verify --checkpoint absent.json --public-key public.pem", "absent.json"),
        ("checkpoint saved.json --private-key public.pem", "not an Ed25519 private key"),
    ],
)
def test_a_wrong_call_says_why(run, command, words):
    status, told = run(command, "signed")
    assert status == 2 and words in told
