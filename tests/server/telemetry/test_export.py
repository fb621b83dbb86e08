"""What a real sidecar sends to a real OTLP receiver."""

import io
import json
import logging
import os
import sys
from types import SimpleNamespace

import pytest

from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.server.telemetry.providers import exporting
from statelatch_sidecar.server.telemetry.spans import STAGES
from tests.runtime.backends.bank import execution
from tests.runtime.backends.fakes import dead_address
from tests.server.calls import batch, opening, proposal
from tests.server.telemetry.collector import Collector, attributes
from tests.server.telemetry.traffic import INVENTED, PARENT, SECRET, TRACE, WORDS, converse, running
from tests.support.policies import EXAMPLES
from tests.support.sidecars import statelatch
from tests.support.waiting import eventually

# A stopping sidecar gives its last exports two seconds, which a slow machine can pass.
PATIENT = """
from statelatch_sidecar.server.telemetry import providers
providers._FLUSH_S = 20
import statelatch_sidecar.__main__
"""


@pytest.fixture(scope="module", params=["grpc", "http/protobuf"])
def sent(request, tmp_path_factory):
    """No export is due before the sidecar stops, so all of this is from its last flush."""
    collector, late = Collector(), {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    with (
        collector.running(request.param) as env,
        running(
            tmp_path_factory.mktemp("sent"), command=[sys.executable, "-c", PATIENT], **env, **late
        ) as sidecar,
    ):
        made = converse(sidecar.agent)
        records = sidecar.audit.ListRecords(ListRecordsRequest(), metadata=sidecar.admin).records
    by_id = {attributes(span).get("decision_id"): span for span in collector.spans}
    spans = {name: by_id[decision.decision_id] for name, decision in made.items()}
    log = sidecar.log.read_text()
    return SimpleNamespace(collector=collector, made=made, spans=spans, records=records, log=log)


def test_a_decisions_span_is_under_its_call_in_the_callers_trace(sent):
    for name, rpc in {"login": "Propose", "prose": "Batch", "send": "Execute"}.items():
        span = sent.spans[name]
        [call] = [other for other in sent.collector.spans if other.span_id == span.parent_span_id]
        assert (span.trace_id.hex(), call.parent_span_id.hex()) == (TRACE, PARENT)
        assert call.name.endswith(rpc)


def test_a_span_names_its_record(sent):
    for name, decision in sent.made.items():
        found = attributes(sent.spans[name])
        record = next(r for r in sent.records if r.decision_id == decision.decision_id)
        assert found["output_digest"] == json.loads(record.header)["body_digest"]
        assert found["fingerprint"] == decision.fingerprint and found["latency_ms"] > 0


def test_a_span_has_each_stage_and_whether_a_person_is_needed(sent):
    def told(name):
        found = attributes(sent.spans[name])
        return " ".join(found[f"stage.{stage}"] for stage in STAGES), found["person_needed"]

    assert told("login") == ("passed passed passed passed passed passed", False)
    assert told("stale") == ("failed skipped skipped skipped skipped skipped", False)
    assert told("prose") == ("passed failed skipped skipped skipped skipped", False)
    assert told("invented") == ("passed passed failed skipped skipped skipped", False)
    assert told("ask") == ("passed passed passed passed passed review", True)
    assert told("never") == ("passed passed passed passed passed failed", True)


def test_metrics_arrive(sent):
    points = sent.collector.metrics["statelatch.decisions"].sum.data_points
    assert sum(point.as_int for point in points) == 10
    [resource] = sent.collector.received["metrics"].resource_metrics
    assert attributes(resource.resource)["service.name"] == "statelatch"


def test_logs_arrive_with_structure(sent):
    logs = {log.body.string_value: log for log in sent.collector.logs}
    hold = logs["hold never"]
    assert (hold.event_name, hold.severity_text) == ("statelatch.hold", "WARN")
    assert attributes(hold)["decision_id"] == sent.made["never"].decision_id
    assert "stopped" in logs and "decision login allow" not in logs


def test_nothing_holds_content(sent):
    everything = f"{sent.collector.received} {sent.log}"
    assert [text for text in (SECRET, WORDS, INVENTED) if text in everything] == []


def test_a_stalled_collector_holds_up_neither_decisions_nor_the_end(tmp_path):
    """Each export would wait ten minutes, which is longer than this test may run."""
    collector = Collector(stalled=True)
    eager = ("OTEL_BSP_SCHEDULE_DELAY", "OTEL_BLRP_SCHEDULE_DELAY", "OTEL_METRIC_EXPORT_INTERVAL")
    settings = {**dict.fromkeys(eager, "50"), "OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}
    with collector.running("grpc") as env, running(tmp_path, **env, **settings) as sidecar:
        sidecar.agent.OpenSession(opening())
        eventually(lambda: collector.spans and collector.logs and collector.metrics)
        # More than the exporters' queues hold.
        for _ in range(24):
            calls = batch(*(proposal("pay", expected_fingerprint="old") for _ in range(100)))
            assert all(r.HasField("propose") for r in sidecar.agent.Batch(calls).results)
    log = sidecar.log.read_text()
    assert sidecar.process.returncode == 0 and "did not take the last telemetry" in log
    assert len(log.splitlines()) < 20


def test_a_dead_collector_changes_nothing(tmp_path):
    with (
        dead_address("http") as address,
        running(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=address) as sidecar,
    ):
        assert converse(sidecar.agent)["login"].HasField("grant")
    assert sidecar.process.returncode == 0


def test_telemetry_that_is_off_is_not_imported(tmp_path):
    with running(tmp_path, PYTHONPROFILEIMPORTTIME="1") as sidecar:
        sidecar.agent.OpenSession(opening())
        sidecar.agent.Execute(execution("send"))
    imports = sidecar.log.read_text()
    assert "statelatch_sidecar.server.sidecar" in imports
    assert "opentelemetry" not in imports and "prometheus" not in imports


@pytest.fixture
def otel(monkeypatch):
    def set_only(**settings):
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            monkeypatch.delenv(name)
        for name, value in settings.items():
            monkeypatch.setenv(f"OTEL_{name}", value)

    return set_only


@pytest.mark.parametrize(
    ("settings", "on"),
    [
        ({}, []),
        ({"LOGS_EXPORTER": "console", "TRACES_EXPORTER": "none"}, ["logs"]),
        ({"LOGS_EXPORTER": "console", "SDK_DISABLED": "true"}, []),
        ({"METRICS_EXPORTER": "prometheus", "EXPORTER_PROMETHEUS_PORT": "0"}, ["metrics"]),
    ],
)
def test_each_signal_has_its_switch(otel, settings, on):
    otel(**settings)
    with exporting("") as providers:
        assert [name for name, provider in providers._asdict().items() if provider] == on


@pytest.mark.parametrize(
    ("settings", "address", "told"),
    [
        ({"METRICS_EXPORTER": "graphite"}, "", "OTEL_METRICS_EXPORTER is `graphite`"),
        ({"LOGS_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "smoke"}, "", "protocol is `smoke`"),
        ({"METRICS_EXPORTER": "console", "METRIC_EXPORT_INTERVAL": "-1"}, "", "metrics is wrong"),
        ({"LOGS_EXPORTER": "otlp", "EXPORTER_OTLP_COMPRESSION": "zstd"}, "", "logs is wrong.*zstd"),
        ({"METRICS_EXEMPLAR_FILTER": "some"}, "127.0.0.1:0", "metrics is wrong.*some"),
        ({}, "9464", "write HOST:PORT"),
    ],
)
def test_a_wrong_setting_is_named(otel, settings, address, told):
    otel(**settings)
    with pytest.raises(StartError, match=told), exporting(address):
        pass


def test_a_propagator_that_is_not_installed_is_named(tmp_path):
    env = {"OTEL_TRACES_EXPORTER": "console", "OTEL_PROPAGATORS": "smoke"}
    ran = statelatch(
        "serve", EXAMPLES / "gateway", "--listen", "127.0.0.1:0", env=env, cwd=tmp_path
    )
    assert ran.returncode == 2 and "traces is wrong: Propagator smoke" in ran.stderr


def test_a_malformed_header_is_not_quoted(otel, caplog):
    with Collector().running("grpc") as env:
        otel(
            EXPORTER_OTLP_ENDPOINT=env["OTEL_EXPORTER_OTLP_ENDPOINT"],
            EXPORTER_OTLP_HEADERS=f"Authorization: Bearer {SECRET}",
        )
        with exporting():
            assert "write NAME=VALUE" in caplog.text and SECRET not in caplog.text


def test_the_gateways_lines_are_not_exported(otel):
    otel(LOGS_EXPORTER="console")
    with exporting(console=(console := io.StringIO())):
        logging.getLogger("statelatch").error("its own words")
        logging.getLogger("statelatch.gateway").error(SECRET)
    assert "its own words" in console.getvalue() and SECRET not in console.getvalue()


def test_a_taken_metrics_port_is_named(otel):
    otel()
    with (
        dead_address("grpc") as taken,
        pytest.raises(StartError, match="in use"),
        exporting(taken),
    ):
        pass
