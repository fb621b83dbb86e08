"""Reading the policy's files again while serving: on request, and when they change."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from statelatch_sidecar.domain.errors import CallError, Cause, StartError
from statelatch_sidecar.domain.record import SIDECAR
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError, SettingError
from statelatch_sidecar.policy.syntax.sources import read_sources, version_of
from statelatch_sidecar.runtime.backends.executor import Executor
from statelatch_sidecar.runtime.background import BackgroundJob
from statelatch_sidecar.runtime.faults import as_call_error, log
from statelatch_sidecar.runtime.migration import MigrationPlan
from statelatch_sidecar.runtime.runtime import Runtime

_LONGEST_STATUS = 450

_Stamps = dict[Path, tuple[int, ...]]


def log_policy(policy: Policy) -> None:
    log.info("policy %s, version %s", policy.name, policy.version)
    if policy.mode.shadows_some:
        share = 100 - policy.mode.enforce_percent
        log.warning(
            "shadow mode: for %d%% of subjects, verdicts are recorded and not enforced", share
        )


class Reloader(BackgroundJob):
    """Reloads the policy when it is asked to and, once started, when the policy's files change."""

    on_failure = "the policy's files cannot be watched"

    def __init__(
        self,
        runtime: Runtime,
        executor: Executor,
        prepare: Callable[[Policy, Policy], Awaitable[None]],
    ) -> None:
        """`prepare` is given the new policy and the one in effect. A `StartError` refuses it."""
        super().__init__()
        self._runtime, self._executor, self._prepare = runtime, executor, prepare
        self._path, self._settings = runtime.policy.files[0], runtime.policy.text.settings
        self._files = frozenset(runtime.policy.files)
        # How the files that a reload was the first to read stood just before it read them.
        self._first_stamps: _Stamps = {}
        self._one_at_a_time = asyncio.Lock()
        # How the files stood at the last poll, and at the last reload that a poll began. They may
        # have changed since they were loaded, so at first no state counts as handled.
        self._polled: _Stamps = {}
        self._handled: _Stamps = {}

    def request(self) -> None:
        """Start a reload with nobody to answer, as for a signal."""
        with suppress(CallError):
            self._detached.start(self._reload(SIDECAR))

    async def reload(self, actor: str) -> MigrationPlan | None:
        """Reload, and return what was done, or None if the files hold the policy in effect."""
        result = await self._detached.run(self._reload(actor))
        if isinstance(result, CallError):
            raise result
        return result

    async def _reload(self, actor: str) -> MigrationPlan | CallError | None:
        async with self._one_at_a_time:
            try:
                policy = await asyncio.to_thread(self._load)
                await self._prepare(policy, self._runtime.policy)
                self._executor.prepare(policy)
                plan = await self._runtime.adopt(policy, actor)
            except (PolicyError, SettingError, StartError, OSError) as error:
                return await self._refuse(str(error), actor)
            except Exception as error:
                failure = as_call_error(error)
                refused = failure.cause is Cause.POLICY_REFUSED
                return await self._refuse(str(failure), actor) if refused else failure
        if plan:
            log_policy(policy)
            for line in (*plan.moves, *plan.notes):
                log.info("%s", line)
        return plan

    def _load(self) -> Policy:
        """Load the policy.

        A ConfigMap may be swapped between two of its files, so they are read twice.
        """
        for _ in range(3):
            sources = read_sources(self._path, self._settings, self._watch_also)
            policy = load_policy(self._path, self._settings)
            if policy.version == version_of(sources.text):
                return policy
        raise OSError("the policy's files keep changing")

    def _watch_also(self, path: Path) -> None:
        """Watch a file that is about to be read. Its being new to the watcher is no change."""
        if path not in self._files:
            self._files |= {path}
            self._first_stamps |= _stamps_of([path])

    async def _refuse(self, why: str, actor: str) -> CallError:
        version = self._runtime.policy.version
        message = f"The new policy is refused, and {version} goes on serving.\n{why}"
        log.error("%s", message)
        await self._runtime.alert(message, actor)
        # A status has room for only the first few problems.
        more = "\nThe alert and the log have the rest." if len(message) > _LONGEST_STATUS else ""
        return CallError(Cause.POLICY_REFUSED, message[:_LONGEST_STATUS] + more)

    async def _poll(self) -> None:
        """Reload once a change has stood for two polls, so that no file is read half written."""
        before, now = self._polled, self._stamps()
        self._polled = now
        if now == before != self._handled:
            self._first_stamps = {}
            result = await self._detached.run(self._reload(SIDECAR))
            if not isinstance(result, CallError) or result.cause is Cause.POLICY_REFUSED:
                self._handled = self._first_stamps | now

    def _stamps(self) -> _Stamps:
        return _stamps_of({*self._files, *_protos_beside(self._files)}) or {self._path: ()}


def _stamps_of(files: Iterable[Path]) -> _Stamps:
    """Return a stamp of each file that exists. A ConfigMap's swap changes it."""
    stamps: _Stamps = {}
    for path in files:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    return stamps


def _protos_beside(files: Iterable[Path]) -> Iterable[Path]:
    return (proto for folder in {file.parent for file in files} for proto in folder.glob("*.proto"))
