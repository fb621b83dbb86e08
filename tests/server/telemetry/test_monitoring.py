"""The dashboard and the alert rules, on a real Prometheus that scrapes a real sidecar."""

import json
import re
import subprocess

import grpc
import httpx2
import pytest
from ruamel.yaml import YAML

from tests.languages.tools import require, run
from tests.server.calls import proposal
from tests.server.telemetry.traffic import METRICS, PROSE, SCORE, converse, metrics_address, running
from tests.support import ROOT
from tests.support.waiting import eventually

FOLDER = ROOT / "deploy" / "monitoring"
PANELS = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for panel in json.loads((FOLDER / "dashboard.json").read_text())["panels"]
}
[GROUP] = YAML(typ="safe").load(FOLDER / "alerts.yaml")["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in GROUP["rules"]}


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    """One sidecar is scraped as two instances, which then look like two that share a store."""
    require("prometheus")
    folder = tmp_path_factory.mktemp("prometheus")
    log = folder / "log"
    with running(folder, *METRICS) as sidecar, log.open("w") as output:
        targets = [{"targets": [metrics_address(sidecar)], "labels": {"instance": i}} for i in "ab"]
        job = {"job_name": "statelatch", "scrape_interval": "500ms", "static_configs": targets}
        (folder / "config").write_text(json.dumps({"scrape_configs": [job]}))
        command = ["prometheus", "--config.file=config", "--storage.tsdb.path=series"]
        process = subprocess.Popen(
            [*command, "--web.listen-address=127.0.0.1:0"], cwd=folder, stderr=output
        )
        try:
            eventually(lambda: "ready to receive" in log.read_text() or process.poll())
            address = re.search(r'"Listening on" address=(\S+)', log.read_text())[1]
            with httpx2.Client(base_url=f"http://{address}", trust_env=False) as client:

                def ask(expression):
                    expression = re.sub(r"\$__(range|rate_interval)", "5m", expression)
                    answer = client.post("/api/v1/query", data={"query": expression}).json()
                    assert answer["status"] == "success", answer
                    return [float(series["value"][1]) for series in answer["data"]["result"]]

                eventually(lambda: ask("statelatch_agent_paused") == [0, 0])
                with pytest.raises(grpc.RpcError):
                    sidecar.agent.Propose(proposal(session_id="never-opened"))
                converse(sidecar.agent)
                # Each gauge is read by a query of its own, so one may be ahead of another.
                gauges = '{__name__=~"statelatch_(agent_paused|holds_waiting|reviews_waiting)"}'
                eventually(lambda: ask(gauges) == [1] * 6)
                # A histogram has no series before its first value, and a rate needs it to move.
                # A repeat is timed, and adds no record.
                sidecar.agent.Propose(PROSE)
                eventually(lambda: ask("statelatch_decision_duration_seconds_count") == [11, 11])
                yield ask
        finally:
            process.kill()
            process.wait()


@pytest.mark.parametrize("title", PANELS)
def test_each_panel_has_data(query, title):
    for expression in PANELS[title]:
        values = query(expression)
        assert values and all(value >= 0 for value in values), expression


@pytest.mark.parametrize("name", ALERTS)
def test_each_side_of_each_alert_has_data(query, name):
    """Without its threshold, so that a misspelt series cannot pass for an alert that is quiet."""
    for side in re.split(r"\s(?:and|or)\s", ALERTS[name]):
        expression, thresholds = re.subn(r"[<>] [0-9.]+\s*$", ">= 0", side)
        assert thresholds == 1 and query(expression), side


def test_alerts_see_what_happened(query):
    assert query(ALERTS["StatelatchAgentPaused"]) and query(ALERTS["StatelatchBreakerTripped"])
    assert not query(ALERTS["StatelatchDown"]) and not query(ALERTS["StatelatchCircuitOpen"])


def test_a_shared_backlog_is_counted_once(query):
    assert [query(expression) for expression in PANELS["Backlog"]] == [[1], [1]]


def test_only_actions_that_needed_people_are_listed(query):
    values = query(*PANELS["Three actions that most need people"])
    assert len(values) == 2 and all(value.is_integer() for value in values)


def test_the_dashboard_has_the_scorecards_score(query):
    assert query(*PANELS["Three lowest health scores"]) == pytest.approx([SCORE, SCORE])


def test_each_alert_fires_and_stays_quiet():
    require("promtool")
    cases = ROOT / "tests" / "server" / "telemetry" / "alerts.test.yaml"
    run("promtool", "test", "rules", cases)
    checks = [c for t in YAML(typ="safe").load(cases)["tests"] for c in t["promql_expr_test"]]
    fired = {
        re.search(r'alertname="(\w+)', s["labels"])[1] for c in checks for s in c["exp_samples"]
    }
    assert fired == ALERTS.keys()
