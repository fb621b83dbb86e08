"""A stand-in for the kubelet, which runs a stored Pod's containers as local processes.

Each gets the Pod's own command, environment, paths, ports and user, and nothing of the test's.
"""

import contextlib
import json
import signal
import subprocess

import psutil
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_health.v1 import health_pb2

from tests.deploy import volumes
from tests.deploy.network import ADDRESS
from tests.support.waiting import eventually


class Container:
    def __init__(self, process):
        self.process = process

    def read_until(self, text):
        """The first line of its output that holds the text."""
        lines = []
        for line in self.process.stdout:
            if text in line:
                return line.strip()
            lines.append(line)
        raise AssertionError(f"it ended without `{text}`:\n{''.join(lines)}")

    @property
    def main(self):
        [main] = psutil.Process(self.process.pid).children()
        return main

    def finish(self):
        """End its input, and wait for its exit status and the rest of its output."""
        self.process.stdin.close()
        output = self.process.stdout.read()
        return self.process.wait(), output

    def stop(self, number=signal.SIGTERM):
        self.main.send_signal(number)
        return self.finish()


class Pod(contextlib.ExitStack):
    def __init__(self, kubectl, spec, image, inside, folder):
        """`inside` is its network. Claims are kept beside `folder`, and so outlive it."""
        super().__init__()
        self._kubectl, self._spec, self._image, self._inside = kubectl, spec, image, inside
        self.name = folder.name
        self._folder, self._group = folder, spec["securityContext"].get("fsGroup")
        self._containers = {
            c["name"]: c for c in spec.get("initContainers", []) + spec["containers"]
        }
        self._volumes = {
            volume["name"]: folder.with_name(claim["claimName"])
            if (claim := volume.get("persistentVolumeClaim"))
            else folder / volume["name"]
            for volume in spec["volumes"]
        }
        self.update_volumes()
        service = kubectl("get", "services", "--output=jsonpath={.items[*].metadata.name}")
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {service}\n")
        described = FileDescriptorSet()
        health_pb2.DESCRIPTOR.CopyToProto(described.file.add())
        (folder / "health.binpb").write_bytes(described.SerializeToString())

    def update_volumes(self):
        for volume in self._spec["volumes"]:
            volumes.prepare(self._kubectl, volume, self._volumes[volume["name"]], self._group)

    def start(self, name, *command):
        """With a command, that runs in place of the container's own."""
        container = self._containers[name]
        own = container.get("command") or self._image.entrypoint
        own = own + container.get("args", [] if "command" in container else self._image.arguments)
        process = subprocess.Popen(
            [*self._inside, *self._sandbox(container), *self._user(container), *(command or own)],
            env={**self._image.env, "HOME": "/", **self._environment(container)},
            umask=0o022,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        started = Container(self.enter_context(process))
        self.callback(lambda: process.poll() is None and _kill(started))
        return started

    def start_sidecar(self):
        sidecar = self.start("statelatch")

        def started():
            assert sidecar.process.poll() is None, sidecar.finish()
            return self.passes("readinessProbe")

        eventually(started)
        return sidecar

    @property
    def probes(self):
        return [key for key in self._containers["statelatch"] if key.endswith("Probe")]

    def passes(self, probe):
        target = self._containers["statelatch"][probe]["grpc"]
        request = json.dumps({"service": target["service"]})
        call = ["grpcurl", "-plaintext", "-protoset", self._folder / "health.binpb", "-d", request]
        call += ["-max-time", "5", f"{ADDRESS}:{target['port']}", "grpc.health.v1.Health/Check"]
        done = subprocess.run([*self._inside, *call], capture_output=True)
        return done.returncode == 0 and json.loads(done.stdout) == {"status": "SERVING"}

    def _sandbox(self, container):
        mounts = [("--ro-bind", self._folder / "hosts", "/etc/hosts")]
        for mount in container["volumeMounts"]:
            assert mount.keys() <= {"name", "mountPath", "readOnly"}
            kind = "--ro-bind" if mount.get("readOnly") else "--bind"
            mounts.append((kind, self._volumes[mount["name"]], mount["mountPath"]))
        command = [*self._image.sandbox(mounts), "--unshare-pid", "--as-pid-1"]
        command += ["--unshare-uts", "--hostname", self.name]
        if container["securityContext"].get("readOnlyRootFilesystem"):
            command += ["--remount-ro", "/"]
        return command

    def _user(self, container):
        user, group = self._image.user.split(":")
        if "runAsUser" in container["securityContext"]:
            user, group = container["securityContext"]["runAsUser"], 0
        assert int(user), "runAsNonRoot would refuse it"
        ids = [f"--reuid={user}", f"--regid={group}", f"--groups={self._group or group}"]
        return ["setpriv", *ids, "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"]

    def _environment(self, container):
        env = {}
        for source in (each["secretRef"] for each in container.get("envFrom", ())):
            keys = volumes.contents(self._kubectl, "secret", source["name"])
            assert keys or source.get("optional")
            env.update(keys or {})
        for variable in container["env"]:
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                keys = volumes.contents(self._kubectl, "secret", source["name"])
                env[variable["name"]] = keys[source["key"]]
            else:
                env[variable["name"]] = variable["value"]
        return env


def _kill(container):
    for child in psutil.Process(container.process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    container.process.kill()
