"""Giving a proposal that is free text its likely action, on a thread beside the event loop.

A hint changes only the wording of a denial, so a classifier that fails costs only the hint.
"""

import asyncio
import json
import shlex
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.formats.model_output import free_text
from statelatch_sidecar.policy.model import Intent, Policy
from statelatch_sidecar.runtime.faults import log

if TYPE_CHECKING:
    from statelatch_sidecar.prompting.intent import Classifier, Embed

_T = TypeVar("_T")


class Hints:
    """The intent classifiers of the policies in use, and the thread on which they run."""

    def __init__(self) -> None:
        # For the policy in effect, and for the one that a reload has brought.
        self._classifiers: Mapping[Intent, Classifier] = {}
        # The last embedding model loaded, so that new phrases do not load it again.
        self._model: Mapping[Path | str, Embed] = {}
        self._thread = ThreadPoolExecutor(1, "intent")
        self._waiting = 0

    async def prepare(self, policy: Policy, in_effect: Policy | None = None) -> None:
        """Learn a policy's phrases before it takes effect. Raises `StartError`."""
        wanted = (policy.prompting.intent, in_effect and in_effect.prompting.intent)
        kept = {intent: own for intent, own in self._classifiers.items() if intent in wanted}
        if (intent := policy.prompting.intent) and intent not in kept:
            kept[intent] = await asyncio.to_thread(self._learn, intent)
        self._classifiers = kept

    def stop(self) -> None:
        self._thread.shutdown(wait=False)

    async def with_hints(self, policy: Policy, commands: list[_T]) -> list[_T]:
        """Return the commands, with a likely action on each proposal that is free text."""
        intent = policy.prompting.intent
        if intent is None:
            return commands
        texts = [(i, text) for i, command in enumerate(commands) if (text := _text(command))]
        texts = texts[: limits.WAITING_HINTS - self._waiting]
        if not texts:
            return commands
        hinted, loop = list(commands), asyncio.get_running_loop()
        self._waiting += len(texts)
        try:
            async with asyncio.timeout(limits.HINT_WAIT_S):
                classifier = self._classifiers[intent]
                for index, text in texts:
                    guess = await loop.run_in_executor(self._thread, classifier.guess, text)
                    if guess and guess.is_sure(intent.min_similarity, intent.min_margin):
                        hinted[index] = _with_hint(commands[index], guess.action)
        except Exception as error:
            # The exception's own text may quote the output, and that may hold a secret.
            log.warning("the intent classifier gave no hint: %s", type(error).__name__)
        finally:
            self._waiting -= len(texts)
        return hinted

    def _learn(self, intent: Intent) -> "Classifier":
        try:
            from statelatch_sidecar.prompting.embedding import Embedder
            from statelatch_sidecar.prompting.intent import learn
        except ImportError as error:
            raise StartError(
                f"the policy's `phrases` need the extra `intent` ({error}); "
                f"remove them, or install it with\n    {_install_command()}"
            ) from None
        try:
            if intent.model not in self._model:
                log.info("loading the intent model %s", intent.model)
                self._model = {intent.model: Embedder(intent.model)}
            return learn(intent.phrases, self._model[intent.model])
        except Exception as error:
            raise StartError(
                f"cannot load the intent model `{intent.model}`; `intent.model` must be a folder "
                f"or a hub model with tokenizer.json and onnx/model.onnx: {error}"
            ) from None


def _text(command: object) -> str:
    output = command.model_output if isinstance(command, Propose) else None
    return free_text(output) if output and len(output) <= limits.HINT_CHARACTERS else ""


def _with_hint(command: _T, action: str) -> _T:
    assert isinstance(command, Propose)
    return replace(command, likely_action=action)


def _install_command() -> str:
    """Return the command that adds the extra, from wherever Statelatch was installed."""
    found = next(iter(metadata.distributions(name="statelatch")), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    url = origin.get("url", "file://PATH/TO/STATELATCH")
    if vcs := origin.get("vcs_info"):
        target = [f"statelatch[intent] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    elif url.startswith("file://"):
        editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
        target = [*editable, f"{unquote(url.removeprefix('file://'))}[intent]"]
    else:
        target = [f"statelatch[intent] @ {url}"]
    return shlex.join([sys.executable, "-m", "pip", "install", *target])
