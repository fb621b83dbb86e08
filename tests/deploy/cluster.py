"""A real kube-apiserver and etcd on loopback. Nothing schedules or starts what they store."""

import contextlib
import json
import os
import secrets
import socket
import subprocess

from tests.support.certificates import issuer_in
from tests.support.waiting import eventually


class Kubectl:
    def __init__(self, config):
        self._config = config
        self.env = {"KUBECONFIG": str(config), "KUBECACHEDIR": str(config.with_name("cache"))}

    def attempt(self, *arguments, body=None):
        return subprocess.run(
            ["kubectl", *arguments],
            input=json.dumps(body),
            env={**os.environ, **self.env},
            capture_output=True,
            encoding="utf-8",
        )

    def __call__(self, *arguments, body=None):
        """A warning fails too: that is how the server speaks of deprecated fields."""
        done = self.attempt(*arguments, body=body)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    def get(self, kind, name):
        found = self("get", kind, name, "--ignore-not-found", "--output=json")
        return json.loads(found) if found else None

    def in_new_namespace(self, name):
        """Its pods are held to the Pod Security level `restricted`."""
        labels = {f"pod-security.kubernetes.io/{way}": "restricted" for way in ("enforce", "warn")}
        metadata = {"name": name, "labels": labels}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self("create", "--filename=-", body=namespace)
        config = json.loads(self._config.read_text())
        config["contexts"][0]["context"]["namespace"] = name
        self._config.with_name(name).write_text(json.dumps(config))
        kubectl = Kubectl(self._config.with_name(name))
        # A controller would make this.
        kubectl("create", "serviceaccount", "default")
        return kubectl


@contextlib.contextmanager
def running(command, log):
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def api_server(folder):
    store_port, peer_port, port = _free_ports(3)
    store, peer = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{peer_port}"
    issue, token = issuer_in(folder), secrets.token_hex(16)
    authority = issue("authority")
    identity = issue("localhost", authority)
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    etcd = [
        "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    ]
    server = [
        "kube-apiserver",
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        # The default one refuses to advertise loopback.
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={identity.certificate}",
        f"--tls-private-key-file={identity.key}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--service-account-issuer=test",
        f"--service-account-key-file={authority.certificate}",
        f"--service-account-signing-key-file={authority.key}",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "tls-server-name": "localhost",
        "certificate-authority": str(authority.certificate),
    }
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    kubectl, log = Kubectl(folder / "config"), folder / "server.log"
    with running(etcd, folder / "etcd.log"), running(server, log) as process:

        def ready():
            assert process.poll() is None, log.read_text()
            return "Serving securely" in log.read_text() and (
                kubectl.attempt("get", "--raw=/readyz").returncode == 0
            )

        eventually(ready)
        yield kubectl


def _free_ports(count):
    with contextlib.ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
