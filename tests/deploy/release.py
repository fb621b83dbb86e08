"""An overlay, installed as the manual says, and the Pods that controllers would make of it."""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

from tests.languages.tools import blocks, run
from tests.support import ROOT

WORKLOADS = {"sqlite": "statefulset", "postgresql": "deployment"}
_NUMBERS = itertools.count()


class Release:
    def __init__(self, cluster, overlay, folder):
        self.folder, self.overlay = folder, overlay
        self.kubectl = cluster.in_new_namespace(f"{overlay}-{next(_NUMBERS)}")
        shutil.copytree(ROOT / "deploy", folder / "deploy")

    def apply(self):
        overlay = self.folder / "deploy" / self.overlay
        self.kubectl("apply", "--validate=strict", "--kustomize", overlay)

    def edit(self, name, old, new):
        file = self.folder / "deploy" / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def follow(self, heading, inside=(), **env):
        """Run the first block of a section of the manual."""
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        command = ["bash", "-euo", "pipefail", "-c", blocks("guides/kubernetes.md", heading)[0]]
        env = {**self.kubectl.env, "PATH": path, **env}
        return run(*inside, *command, cwd=self.folder, env=env)

    def agent_pod(self):
        spec = self.kubectl.get(WORKLOADS[self.overlay], "agent")["spec"]
        pod = _pod_of(spec["template"])
        for claim in spec.get("volumeClaimTemplates", ()):
            name = claim["metadata"]["name"]
            volume = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-agent-0"}}
            pod["spec"]["volumes"].append(volume)
        return pod

    def scorecard_pod(self):
        job = self.kubectl.get("cronjob", "statelatch-scorecard")["spec"]["jobTemplate"]
        return _pod_of(job["spec"]["template"])

    def admit(self, pod):
        """The Pod as the server stores it, with its defaults."""
        create = ("create", "--validate=strict", "--filename=-", "--output=json")
        return json.loads(self.kubectl(*create, body=pod))


def _pod_of(template):
    metadata = {**template.get("metadata", {}), "generateName": "pod-"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
