import pytest

from tests.cli.ledgers import output, over_grpc
from tests.support.policies import ORDERING
from tests.support.sidecars import spawned, statelatch


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with spawned(ORDERING, tmp_path_factory.mktemp("empty") / "data") as running:
        yield running


@pytest.fixture
def nowhere(tmp_path):
    return f"unix:{tmp_path}/none"


def complaint(*arguments, **options):
    done = statelatch(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    return line


def test_the_token_comes_from_the_data_folder(sidecar, tmp_path):
    env = {"STATELATCH_SIDECAR": sidecar.address, "STATELATCH_DATA": str(sidecar.data)}
    assert "intact" in output("verify", env=env, cwd=tmp_path)


def test_a_variable_names_the_sidecar_unless_a_flag_names_a_folder(sidecar, nowhere):
    token_file = str(sidecar.data / "admin.token")
    env = {"STATELATCH_SIDECAR": nowhere, "STATELATCH_TOKEN_FILE": token_file}
    assert nowhere in complaint("verify", env=env)
    assert "intact" in output("verify", "--data", sidecar.data, env=env)


@pytest.mark.parametrize("command", ["export", "watch"])
def test_an_unreachable_sidecar_is_named(sidecar, nowhere, command):
    line = complaint(command, "--sidecar", nowhere, "--data", sidecar.data)
    assert nowhere in line and "statelatch serve" in line


@pytest.mark.parametrize("content", [None, b"", b"not-this-sidecars-token", b"\xff\n\x00"])
def test_a_missing_or_wrong_token_is_named(sidecar, tmp_path, content):
    path = tmp_path / "token"
    if content is not None:
        path.write_bytes(content)
    line = complaint("watch", "--sidecar", sidecar.address, "--token-file", path)
    assert str(path) in line and "--token-file" in line


def test_a_url_is_not_an_address(sidecar):
    url = f"http://{sidecar.address}"
    assert "HOST:PORT" in complaint("verify", "--sidecar", url, "--data", sidecar.data)


@pytest.mark.parametrize("command", ["verify", "watch", "show x", "diff x", "blame x", "export"])
def test_a_sidecars_client_loads_no_engine(sidecar, nowhere, command):
    arguments = [*command.split(), *over_grpc(sidecar), "--sidecar", nowhere]
    imports = statelatch(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "statelatch.v1.audit_service_pb2" in imports
    for heavy in ("statelatch_sidecar.engine", "cel_expr_python", "aiosqlite"):
        assert heavy not in imports
