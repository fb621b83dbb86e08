"""The tutorial, step by step: its commands are run, its edits made, and its outputs compared."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support import ROOT

BLOCKS = re.findall(
    r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs" / "tutorial.md").read_text("utf-8")
)
DONE = "[the command has ended]"


class Terminal:
    """A shell that stops at the first command that fails."""

    def __init__(self, folder, log, env):
        self._log, self._read = log, 0
        with log.open("ab") as output:
            self._shell = subprocess.Popen(
                ["bash", "-e"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=env,
                text=True,
                start_new_session=True,
            )

    def type(self, commands):
        self._read = len(self._log.read_text())
        print(commands, file=self._shell.stdin, flush=True)

    def run(self, commands):
        self.type(f"{commands}\necho '{DONE}'")
        self.wait_for(re.escape(DONE))

    def wait_for(self, pattern):
        deadline = time.monotonic() + 60
        while not (found := re.search(pattern, shown := self._shown(), re.DOTALL)):
            assert self._shell.poll() is None and time.monotonic() < deadline, (pattern, shown)
            time.sleep(0.05)
        return found

    def close(self):
        os.killpg(self._shell.pid, signal.SIGTERM)
        self._shell.communicate()

    def _shown(self):
        shown = self._log.read_text()[self._read :]
        return shown.replace(f"{DONE}\n", "") + (DONE if DONE in shown else "")


def edit(folder, diff):
    head, *lines = diff.splitlines(keepends=True)
    path = folder / head.removeprefix("--- ").strip()
    before, after = ("".join(x[1:] for x in lines if x[0] in signs) for signs in (" -", " +"))
    text = "\n" + (path.read_text() if before else "")
    assert text.count("\n" + before) == 1, (path, before)
    path.write_text(text.replace("\n" + before, "\n" + after)[1:])


def test_a_newcomer_sees_what_the_tutorial_shows(tmp_path, kept_address):
    clone, folder = tmp_path / "clone", tmp_path / "statelatch-tutorial"
    clone.mkdir()
    (clone / "examples").symlink_to(ROOT / "examples")
    env = os.environ | dict.fromkeys(("STATELATCH_LISTEN", "STATELATCH_SIDECAR"), kept_address)
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    first, second = (Terminal(clone, tmp_path / name, env) for name in ("first", "second"))
    review_id, compared = "ID", 0
    try:
        for kind, text in BLOCKS:
            if text.startswith("statelatch serve"):
                second.type(f"cd {folder}\n{text}")
                second.wait_for("listening on")
            elif kind == "sh":
                first.run(re.sub(r"\bID\b", review_id, text))
            elif kind == "diff":
                edit(folder, text)
            elif kind == "text":
                pattern = ".*?".join(map(re.escape, re.split("…\n?", text)))
                found = first.wait_for("^" + re.sub(r"\\ ID\b", r" (?P<id>\\w+)", pattern))
                review_id, compared = found.groupdict().get("id", review_id), compared + 1
    finally:
        first.close()
        second.close()
    assert compared == 9
