"""The `statelatch` command in the test's own process, which spares an interpreter for each call."""

import io
import json
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

from statelatch_sidecar.cli.main import main


def statelatch(*arguments, env=(), cwd="."):
    """Run a command to its end."""
    with (
        patch.dict(os.environ, env),
        chdir(cwd),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as ended:
            status = ended.code
    return CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def output(*arguments, **options):
    """What a command that must succeed prints."""
    done = statelatch(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def json_lines(*arguments):
    return [json.loads(line) for line in output(*arguments).splitlines()]


def told(*arguments, status=0):
    """All that a command prints, or its parsed output after --json."""
    done = statelatch(*arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr


def over_grpc(sidecar):
    return ["--sidecar", sidecar.address, "--token-file", sidecar.data / "admin.token"]
