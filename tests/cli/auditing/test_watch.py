import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.cli.ledgers import PHONE, Host, shop
from tests.cli.running import json_lines, over_grpc
from tests.support.policies import ORDERING
from tests.support.sidecars import STATELATCH, spawned


@contextmanager
def watching(*arguments):
    command = [*STATELATCH, "watch", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert "watching" in process.stderr.readline()
            yield process
        finally:
            process.kill()


def until(watch, marker):
    """Its lines, up to the first that holds the marker."""
    lines = []
    for line in watch.stdout:
        lines.append(line)
        if marker in line:
            return lines
    raise AssertionError(watch.stderr.read())


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with spawned(ORDERING, tmp_path_factory.mktemp("shop") / "data") as running:
        shop(running)
        yield running


@pytest.fixture(params=["sidecar", "folder"])
def source(request, sidecar):
    return over_grpc(sidecar) if request.param == "sidecar" else ["--data", sidecar.data]


def test_it_outlives_a_stopped_and_a_killed_sidecar_with_no_gap_or_repeat(tmp_path, kept_address):
    data = tmp_path / "data"
    with (
        spawned(ORDERING, data, listen=kept_address) as first,
        watching("--json", *over_grpc(first)) as watch,
    ):
        shop(first)
        first.process.terminate()
        first.process.wait()
        with spawned(ORDERING, data, listen=first.address) as second:
            Host(second, "after-stop")
            lines = until(watch, "after-stop")
            Host(second, "before-kill")
            second.process.kill()
        with spawned(ORDERING, data, listen=first.address) as third:
            Host(third, "after-kill")
            lines += until(watch, "after-kill")
            assert list(map(json.loads, lines)) == json_lines("export", *over_grpc(third))


def test_it_starts_from_now_and_resumes_from_the_cursor_that_it_prints(sidecar, source):
    first, missed = (f"{name}{source[0]}" for name in ("first", "missed"))
    with watching("--from-now", *source) as watch:
        Host(sidecar, first)
        assert first in watch.stdout.readline()
        watch.terminate()
        assert watch.wait() == 0
        cursor = watch.stderr.read().split()[-1]
    Host(sidecar, missed)
    with watching("--cursor", cursor, *source) as watch:
        assert missed in watch.stdout.readline()


def test_lines_are_filtered_and_masked(source):
    with watching("--session", "chat-2", *source) as watch:
        text = "".join(until(watch, "review"))
    assert "customer.phone_number" in text
    assert PHONE not in text and "chat-1" not in text


def test_it_keeps_up_with_a_writer_across_pages(sidecar, source):
    name = f"burst{source[0]}"
    host = Host(sidecar, name)

    def burst():
        return [host.event("user_message", text="hello") for _ in range(210)]

    sent = burst()
    with watching("--json", "--session", name, "--kind", "event", *source) as watch:
        sent += burst()
        assert [json.loads(line)["decision_id"] for line in until(watch, sent[-1])] == sent
