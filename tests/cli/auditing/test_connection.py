import subprocess
import sys

import pytest

from tests.cli.running import output, over_grpc, statelatch


@pytest.fixture
def nowhere(tmp_path):
    return f"unix:{tmp_path}/none"


def complaint(*arguments, **options):
    done = statelatch(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    return line


def test_the_token_comes_from_the_data_folder(ordering, tmp_path):
    env = {"STATELATCH_SIDECAR": ordering.address, "STATELATCH_DATA": str(ordering.data)}
    assert "intact" in output("verify", env=env, cwd=tmp_path)


def test_a_variable_names_the_sidecar_unless_a_flag_names_a_folder(ordering, nowhere):
    token_file = str(ordering.data / "admin.token")
    env = {"STATELATCH_SIDECAR": nowhere, "STATELATCH_TOKEN_FILE": token_file}
    assert nowhere in complaint("verify", env=env)
    assert "intact" in output("verify", "--data", ordering.data, env=env)


@pytest.mark.parametrize("command", ["export", "watch"])
def test_an_unreachable_sidecar_is_named(ordering, nowhere, command):
    line = complaint(command, "--sidecar", nowhere, "--data", ordering.data)
    assert nowhere in line and "statelatch serve" in line


@pytest.mark.parametrize("content", [None, b"", b"not-this-sidecars-token", b"\xff\n\x00"])
def test_a_missing_or_wrong_token_is_named(ordering, tmp_path, content):
    path = tmp_path / "token"
    if content is not None:
        path.write_bytes(content)
    line = complaint("watch", "--sidecar", ordering.address, "--token-file", path)
    assert str(path) in line and "--token-file" in line


def test_a_url_is_not_an_address(ordering):
    url = f"http://{ordering.address}"
    assert "HOST:PORT" in complaint("verify", "--sidecar", url, "--data", ordering.data)


def test_a_sidecars_client_loads_no_engine(ordering, nowhere):
    program = """if True:
        import sys
        from statelatch_sidecar.cli.main import main
        for command in ("verify", "watch", "show x", "diff x", "blame x", "export", "decisions"):
            assert main([*command.split(), *sys.argv[1:]]) == 2
        print(*sys.modules)
    """
    command = [sys.executable, "-c", program, *over_grpc(ordering), "--sidecar", nowhere]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "statelatch.v1.audit_service_pb2" in imports
    for heavy in ("statelatch_sidecar.engine", "cel_expr_python", "aiosqlite"):
        assert heavy not in imports
