"""Sentences as vectors, from a pretrained ONNX model. Importing this needs the extra `intent`."""

import os
from pathlib import Path

# ONNX Runtime otherwise reports to its maker over HTTPS. It reads this once, as it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

Vector = NDArray[np.float32]

# Where sentence-transformers and Transformers.js both keep them.
_FILES = ("tokenizer.json", "onnx/model.onnx")
_TOKENS = 128


class Embedder:
    """Turns sentences into vectors."""

    def __init__(self, source: Path | str) -> None:
        """Load a model from a folder, or by name from the Hugging Face hub."""
        tokenizer, weights = (_file(source, name) for name in _FILES)
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        options = onnxruntime.SessionOptions()
        # The other cores are for deciding.
        options.intra_op_num_threads = 1
        self._model = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [entry.name for entry in self._model.get_inputs()]

    def __call__(self, text: str) -> Vector:
        """Return the mean of the vectors of the text's last tokens."""
        truncation = Truncation(_TOKENS, direction="left")
        tokens = self._tokenizer.encode(text, padding=None, truncation=truncation)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {name: np.array([known[name]], np.int64) for name in self._inputs}
        [by_token] = self._model.run(None, inputs)[0]
        if by_token.ndim != 2:
            raise ValueError("its first output is not a vector for each token")
        return unit(by_token.mean(axis=0))


def unit(vector: Vector) -> Vector:
    """Scale a vector to length 1, so that a dot product is a cosine. Zero stays zero."""
    return vector / np.float32(np.linalg.norm(vector) or 1)


def _file(source: Path | str, name: str) -> str:
    if isinstance(source, str):
        return hf_hub_download(source, name)
    if not (source / name).is_file():
        raise FileNotFoundError(f"there is no file {source / name}")
    return str(source / name)
