"""A network namespace with only loopback, so that a pod can listen on its own ports."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Like a pod's own address, this does not reach a server that listens on 127.0.0.1.
ADDRESS = "127.0.0.2"


class Network:
    def __init__(self, path):
        self._path = path
        # Put this before a command to run it in the namespace.
        self.inside = [shutil.which("nsenter"), f"--net={path}"]

    def call(self, function, *arguments, **options):
        """In a thread that has joined the namespace, as have its sockets and its processes."""
        with ThreadPoolExecutor(1, initializer=self._join) as thread:
            return thread.submit(function, *arguments, **options).result()

    def _join(self):
        with self._path.open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def network():
    hold = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "sh", "-c", "echo $$ && exec cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield Network(Path(f"/proc/{int(holder.stdout.readline())}/ns/net"))
