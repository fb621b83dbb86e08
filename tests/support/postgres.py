"""A real PostgreSQL server on loopback, which a test may stop, crash, clone and promote."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.lacking import lacking
from tests.support.ports import kept_port

# The server refuses to run as root. `subprocess` would fork to change user, which gRPC cannot bear.
_USER = "nobody" if os.geteuid() == 0 else None
_AS_USER = ["setpriv", f"--reuid={_USER}"] if _USER else []
_numbers = itertools.count(1)


def programs():
    """Debian keeps the server's programs off the path."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        lacking("PostgreSQL's server is not installed")
    return Path(found).resolve().parent


def sql(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


@contextlib.contextmanager
def writing_to(url, chain):
    """Lease the chains below this one, as busy sidecars would."""
    with psycopg.connect(url) as connection:
        connection.execute("SELECT FROM statelatch.chains WHERE chain < %s FOR UPDATE", [chain])
        yield


class Postgres:
    def __init__(self, folder, port):
        self.folder, self.data, self.port = folder, folder / "data", port

    def url(self, database="postgres", *, ports=None):
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports or [self.port])
        return f"postgresql://statelatch@{hosts}/{database}"

    def new_database(self, copy_of="/template1"):
        name = f"ledger_{next(_numbers)}"
        sql(self.url(), f"CREATE DATABASE {name} TEMPLATE {copy_of.rpartition('/')[2]}")
        return self.url(name)

    def configure(self, **settings):
        for name, value in settings.items():
            sql(self.url(), f"ALTER SYSTEM SET {name} = '{value}'")
        sql(self.url(), "SELECT pg_reload_conf()")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self.run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self, mode="fast"):
        """`immediate` is a crash: the next start recovers from the log."""
        self.run("pg_ctl", "stop", "--wait", "--mode", mode)

    def promote(self):
        self.run("pg_ctl", "promote", "--wait")

    def wait_for(self, query):
        while sql(self.url(), query) != [(True,)]:
            time.sleep(0.02)

    def replicate_synchronously(self):
        self.configure(synchronous_standby_names="*")
        self.wait_for("SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'")

    def run(self, program, *arguments):
        done = subprocess.run(
            [*_AS_USER, programs() / program, *arguments],
            cwd=self.folder,
            env={**os.environ, "PGDATA": str(self.data), "LC_ALL": "C"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr


@contextlib.contextmanager
def running(*, standby_of=None, durable=False):
    """Without `durable` it syncs nothing, which only a loss of power would show."""
    programs()
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder, kept_port() as port:
        if _USER:
            shutil.chown(folder, _USER)
        server = Postgres(Path(folder), port)
        if standby_of:
            copy = ("--pgdata", server.data, "--write-recovery-conf", "--checkpoint=fast")
            server.run("pg_basebackup", "--dbname", standby_of.url(), "--no-sync", *copy)
        else:
            settings = ("--username=statelatch", "--auth=trust", "--encoding=UTF8", "--locale=C")
            server.run("initdb", "--no-sync", *settings)
            with (server.data / "postgresql.conf").open("a") as file:
                file.write(f"fsync = {durable}\n")
        server.start()
        try:
            yield server
        finally:
            if (server.data / "postmaster.pid").exists():
                server.stop("immediate")
