"""The model: llama.cpp in this process, greedy, and held to a JSON Schema as it writes."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from llama_cpp import Llama, LlamaGrammar

from evaluation.agents import Completion, Messages

_LONGEST_OUTPUT_TOKENS = 96


class Model:
    def __init__(self, weights: Path) -> None:
        threads = int(os.environ.get("EVAL_THREADS", 0)) or os.cpu_count()
        self._llama = Llama(
            str(weights), n_ctx=4096, n_threads=threads, n_threads_batch=threads, verbose=False
        )
        # Two ways ask the same until the first denial. A repeat is counted, but not computed.
        self.complete = cache(self._complete)

    def _complete(self, messages: Messages, schema_json: str) -> Completion:
        chat: Any = [{"role": role, "content": text} for role, text in messages]
        reply: Any = self._llama.create_chat_completion(
            chat,
            grammar=_grammar(schema_json),
            temperature=0,
            max_tokens=_LONGEST_OUTPUT_TOKENS,
        )
        usage = reply["usage"]
        text = reply["choices"][0]["message"]["content"]
        return Completion(text, usage["prompt_tokens"], usage["completion_tokens"])


@cache
def _grammar(schema_json: str) -> LlamaGrammar:
    return LlamaGrammar.from_json_schema(schema_json, verbose=False)
