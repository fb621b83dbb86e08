"""The manifests, as an API server takes them and as their pods run. One file, to share both."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.deploy.cluster import api_server, running
from tests.deploy.image import build
from tests.deploy.network import ADDRESS, network
from tests.deploy.pods import Pod
from tests.deploy.release import WORKLOADS, Release
from tests.languages.tools import require
from tests.support import postgres
from tests.support.lacking import lacking
from tests.support.waiting import eventually

AGENT = Path(__file__).with_name("agent.py").read_text()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require("etcd", "kube-apiserver", "kubectl")
    with api_server(tmp_path_factory.mktemp("cluster")) as kubectl:
        yield kubectl


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require("bwrap", "grpcurl", "nsenter", "openssl", "setpriv")
    if os.geteuid():
        lacking("only root can be a pod's users")
    return build(tmp_path_factory.mktemp("image"))


class Node(contextlib.ExitStack):
    """A release with its Secrets, and a network for its pods, one agent's at a time."""

    def __init__(self, cluster, image, overlay, folder):
        super().__init__()
        self._image = image
        self.release = Release(cluster, overlay, folder)
        self.release.follow("Installing")
        self.release.apply()
        self.network = self.enter_context(network())
        self.inside = self.network.inside

    def schedule(self, pod):
        pod = self.release.admit(pod)
        folder = self.release.folder / "pods" / pod["metadata"]["name"]
        started = Pod(self.release.kubectl, pod["spec"], self._image, self.inside, folder)
        return self.enter_context(started)

    def start_agent_pod(self):
        pod = self.schedule(self.release.agent_pod())
        return pod, pod.start_sidecar()

    def score_today(self):
        """The CronJob's own day, yesterday, has no records."""
        job = self.release.scorecard_pod()
        job["spec"]["containers"][0]["args"] += ["--day", "today"]
        return self.schedule(job).start("scorecard").finish()


@pytest.fixture
def sqlite(cluster, image, tmp_path):
    with Node(cluster, image, "sqlite", tmp_path) as node:
        yield node


@pytest.fixture
def fleet(cluster, image, tmp_path):
    """The node, and its database, which asks the sidecar for a password."""
    with Node(cluster, image, "postgresql", tmp_path) as node:
        database = node.network.call(node.enter_context, postgres.running())
        url, password = node.network.call(database.new_database), "p@ss/word"
        node.network.call(postgres.sql, url, f"ALTER ROLE statelatch PASSWORD '{password}'")
        (database.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        database.run("pg_ctl", "reload")
        node.release.follow("On PostgreSQL", DATABASE_URL=url, DATABASE_PASSWORD=password)
        yield node, database


def start_refund(pod, session_id, amount_cents=500):
    return pod.start("agent", "python", "-c", AGENT, session_id, str(amount_cents))


def refund(pod, session_id, amount_cents=500):
    """The outcome, or the reason for the denial."""
    status, output = start_refund(pod, session_id, amount_cents).finish()
    assert status == 0, output
    return output.split()[-1]


def check_still_open(node, pod, session_id, decision_id):
    assert refund(pod, session_id) == "BUSY"
    session = f"statelatch.Client().open_session({session_id!r}, subject='customer-1')"
    report = f"import statelatch; {session}.report({decision_id!r}, 'refunded')"
    assert pod.start("agent", "python", "-c", report).finish() == (0, "")
    assert refund(pod, session_id) == "SESSION_FINISHED"
    assert "The ledger is intact" in node.release.follow("Reaching the sidecar", node.inside)


@pytest.mark.parametrize("overlay", WORKLOADS)
def test_every_pod_is_admitted_as_restricted(cluster, overlay, tmp_path):
    release = Release(cluster, overlay, tmp_path)
    release.apply()
    agent, scorecard = map(release.admit, (release.agent_pod(), release.scorecard_pod()))
    [sidecar] = agent["spec"]["initContainers"]
    assert sidecar["restartPolicy"] == "Always"
    # `restricted` does not ask for this.
    for container in (sidecar, *scorecard["spec"]["containers"]):
        assert container["securityContext"]["readOnlyRootFilesystem"]
    selector = release.kubectl.get("service", "statelatch")["spec"]["selector"]
    labels = ",".join(f"{name}={value}" for name, value in selector.items())
    selected = release.kubectl("get", "pods", f"--selector={labels}", "--output=name")
    assert selected.split() == [f"pod/{agent['metadata']['name']}"]


@pytest.mark.parametrize("overlay", WORKLOADS)
def test_a_workload_keeps_its_settings_and_its_proxy_starts_first(cluster, overlay, tmp_path):
    release = Release(cluster, overlay, tmp_path)
    file = tmp_path / "deploy" / overlay / "agent.yaml"
    workload = YAML(typ="safe").load(file)
    own = workload["spec"]["template"]["spec"]
    own["terminationGracePeriodSeconds"] = 600
    own["securityContext"] |= {
        "fsGroup": 2000,
        "fsGroupChangePolicy": "Always",
        "seccompProfile": {"type": "Localhost", "localhostProfile": "own.json"},
    }
    [agent] = own["containers"]
    proxy = {**agent, "name": "proxy", "restartPolicy": "Always"}
    own["initContainers"] = [proxy, {**agent, "name": "migrate"}]
    file.write_text(json.dumps(workload))
    release.apply()

    spec = release.admit(release.agent_pod())["spec"]
    assert spec["terminationGracePeriodSeconds"] == 600
    assert spec["securityContext"] == own["securityContext"]
    assert [each["name"] for each in spec["initContainers"]] == ["proxy", "migrate", "statelatch"]
    # This probe would hold back a database proxy that is an ordinary container.
    assert ("startupProbe" in spec["initContainers"][-1]) == (overlay == "sqlite")


def test_the_server_refuses_a_misspelt_field_and_a_lax_pod(cluster, tmp_path):
    release = Release(cluster, "sqlite", tmp_path)
    release.apply()
    pod = release.agent_pod()
    del pod["spec"]["initContainers"][0]["securityContext"]["capabilities"]
    with pytest.raises(AssertionError, match='forbidden: violates PodSecurity "restricted'):
        release.admit(pod)
    release.edit("base/sidecar.yaml", "startupProbe", "startUpProbe")
    with pytest.raises(AssertionError, match=r"unknown field .*startUpProbe"):
        release.apply()


def test_a_grant_outlasts_its_sidecar_and_its_pod(sqlite):
    pod, sidecar = sqlite.start_agent_pod()
    assert all(map(pod.passes, pod.probes))
    first, second = start_refund(pod, "first"), start_refund(pod, "second")
    first.read_until("granted")
    decision_id = second.read_until("granted").split()[1]

    # The container is killed, and leaves its socket behind.
    sidecar.stop(signal.SIGKILL)
    assert not any(map(pod.passes, pod.probes))
    sidecar = pod.start_sidecar()
    assert first.finish() == (0, "succeeded\n")

    # The pod is replaced, and its agent does not stop in time.
    second.stop(signal.SIGKILL)
    assert sidecar.stop()[0] == 0
    pod, _ = sqlite.start_agent_pod()
    check_still_open(sqlite, pod, "second", decision_id)


def test_on_postgresql_a_pod_outlasts_the_database_and_a_grant_its_pod(fleet):
    node, database = fleet
    pod, sidecar = node.start_agent_pod()
    agent = start_refund(pod, "chat")
    decision_id = agent.read_until("granted").split()[1]

    node.network.call(database.stop)
    eventually(lambda: not pod.passes("readinessProbe"))
    assert pod.passes("livenessProbe")
    node.network.call(database.start)
    eventually(lambda: all(map(pod.passes, pod.probes)))
    assert refund(pod, "other") == "succeeded"

    agent.stop(signal.SIGKILL)
    assert sidecar.stop()[0] == 0
    successor, _ = node.start_agent_pod()
    check_still_open(node, successor, "chat", decision_id)
    status, scores = node.score_today()
    assert status == 0 and pod.name in scores and successor.name in scores, scores


def test_a_changed_config_map_takes_effect_with_no_restart(sqlite):
    pod, sidecar = sqlite.start_agent_pod()
    sidecar.read_until("listening on")
    assert refund(pod, "chat", 20_000) == "GUARD_FAILED"
    template = sqlite.release.agent_pod()
    sqlite.release.edit("base/policy/policy.yaml", "limit_cents: 10000", "limit_cents: 30000")
    sqlite.release.apply()
    assert sqlite.release.agent_pod() == template
    pod.update_volumes()
    sidecar.read_until("policy refunds, version")
    assert refund(pod, "chat", 20_000) == "succeeded"

    sqlite.release.edit("base/policy/refunds.proto", "int64.gt = 0", "int64.gt = 999")
    sqlite.release.apply()
    pod.update_volumes()
    sidecar.read_until("policy refunds, version")
    assert refund(pod, "other", 500) == "INVALID_PARAMS"


def test_the_agent_has_its_own_token_and_nothing_more(sqlite):
    pod, _ = sqlite.start_agent_pod()
    _, files = pod.start("agent", "find", "/etc/statelatch", "/var/lib", "-type", "f").finish()
    assert [Path(file).name for file in files.split()] == ["agent.token"]
    private = ("find", "/var/lib/statelatch/data", "-prune", "-printf", "%m")
    assert pod.start("statelatch", *private).finish()[1].endswith("700")
    status, output = pod.start("agent", "statelatch", "reviews").finish()
    assert status == 2 and "needs the `reviewer` role" in output
    anonymous = ("env", "-u", "STATELATCH_TOKEN_FILE", "python", "-c", AGENT, "chat", "1")
    status, output = pod.start("agent", *anonymous).finish()
    assert status == 1 and "send a bearer token" in output


def test_the_scorecard_is_mailed_and_the_metrics_are_served(sqlite, tmp_path):
    pod, _ = sqlite.start_agent_pod()
    assert refund(pod, "chat") == "succeeded"
    scrape = f"import urllib.request as r; print(r.urlopen('http://{ADDRESS}:9464/metrics').read())"
    assert "statelatch_decisions_total" in pod.start("agent", "python", "-c", scrape).finish()[1]

    mail = {"SMTP": "localhost:2525", "SMTP_SECURITY": "none"}
    mail |= {"MAIL_FROM": "statelatch@example.com", "MAIL_TO": "ops@example.com"}
    literals = (f"--from-literal=STATELATCH_{name}={value}" for name, value in mail.items())
    sqlite.release.kubectl("create", "secret", "generic", "statelatch-mail", *literals)
    log = tmp_path / "mail.log"
    server = [sys.executable, "-um", "aiosmtpd", "--nosetuid", "--debug", "-l", "127.0.0.1:2525"]
    with running([*sqlite.inside, *server], log):
        eventually(lambda: "listening" in log.read_text())
        status, output = sqlite.score_today()
    assert status == 0, output
    assert "statelatch:7433 is lowest, at 100.0" in " ".join(log.read_text().split())
