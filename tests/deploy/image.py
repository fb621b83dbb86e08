"""The Dockerfile's own steps, run in bubblewrap. This machine's /usr stands for the base image.

pip finds the dependencies in the tests' own environment, which saves half a minute. With
WHOLE_IMAGE=1 it installs them all.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import ROOT

# What a step needs to reach a package index, besides the environment.
_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/ssl", "/etc/pip.conf")
_ENV = {"PATH": "/usr/bin:/bin"}
# At a path of its own, since a pod's volume hides a checkout that is under /tmp.
_BORROWED = ("--ro-bind", sysconfig.get_path("purelib"), "/opt/borrowed")
if not os.environ.get("WHOLE_IMAGE"):
    _ENV["PYTHONPATH"] = _BORROWED[2]


@dataclass
class Image:
    root: Path
    env: dict[str, str] = field(default_factory=_ENV.copy)
    user: str = "0:0"
    entrypoint: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)

    def sandbox(self, mounts):
        """The start of a command that runs in the image. A mount is a flag, a source and a path."""
        base = ("/usr", "/bin", "/lib", "/lib64", sys.base_prefix, sys.prefix)
        command = [shutil.which("bwrap"), "--bind", self.root, "/", "--chdir", "/"]
        for flag, source, path in (*_read_only(base), _BORROWED, *mounts):
            # bubblewrap would make these for root alone.
            under(self.root, path).parent.mkdir(parents=True, exist_ok=True)
            command += [flag, source, path]
        return [*command, "--dev", "/dev", "--proc", "/proc"]


def build(folder):
    stages = {"context": _context(folder / "context")}
    text = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", "")
    for line in _lines(text):
        rest = line.partition(" ")[2]
        match line.split():
            case ["FROM", _, *name]:
                image = Image(folder / (name[-1] if name else "image"))
                stages[image.root.name] = image.root
                (image.root / "tmp").mkdir(parents=True)
                (image.root / "tmp").chmod(0o1777)
            case ["COPY", *flags, source, target]:
                stage = stages[flags[0].removeprefix("--from=") if flags else "context"]
                shutil.copytree(under(stage, source), under(image.root, target), symlinks=True)
            case ["RUN", *_]:
                _run(image, rest)
            case ["ENV", setting]:
                name, value = setting.split("=")
                image.env[name] = value.replace("$PATH", image.env["PATH"])
            case ["USER", user]:
                image.user = user
            case ["ENTRYPOINT", *_]:
                image.entrypoint = json.loads(rest)
            case ["CMD", *_]:
                image.arguments = json.loads(rest)
            case _:
                raise NotImplementedError(line)
    return image


def under(root, path):
    return root / path.lstrip("/")


def _read_only(paths):
    return [("--ro-bind-try", path, path) for path in paths]


def _lines(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def _context(folder):
    everything, *kept = _lines((ROOT / ".dockerignore").read_text())
    assert everything == "*" and all(line.startswith("!") for line in kept)
    folder.mkdir()
    for name in (line[1:] for line in kept):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    return folder


def _run(image, script):
    """The tests' own environment supplies `python` and its pip."""
    inherited = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
    env = {**inherited, **image.env, "TMPDIR": "/tmp"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(
        [*image.sandbox(_read_only(_NETWORK_FILES)), "sh", "-c", script],
        env=env,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
