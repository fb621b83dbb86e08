"""A Llama-style model from the Hugging Face hub, written as the GGUF file that llama.cpp serves."""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  It gives numpy the bfloat16 in which the weights are published.
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

_QUANTIZED = gguf.GGMLQuantizationType.Q4_0


def converted(name: str, folder: Path) -> Path:
    """Return the model's GGUF file, writing it first if need be. It assumes SmolLM2's tokenizer."""
    path = folder / f"{name.replace('/', '--')}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        writer = gguf.GGUFWriter(path.with_suffix(".part"), "llama")
        config = _json(name, "config.json")
        _add_shape(writer, config)
        _add_tokenizer(writer, name, config)
        _add_tensors(writer, name, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        path.with_suffix(".part").rename(path)
    return path


def _json(name: str, file: str) -> Any:
    return json.loads(Path(hf_hub_download(name, file)).read_bytes())


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, name: str, config: Any) -> None:
    tokenizer = _json(name, "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_json(name, "tokenizer_config.json")["chat_template"])


def _add_tensors(writer: gguf.GGUFWriter, name: str, config: Any) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    weights: Any = safe_open(hf_hub_download(name, "model.safetensors"), "numpy")
    for key in weights.offset_keys():
        tensor = weights.get_tensor(key).astype(np.float32)
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where the hub's models pair its halves.
            halves = tensor.reshape(-1, 2, half_head, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        own = names.get_name(key, try_suffixes=[".weight"])
        assert own, f"llama.cpp has no place for {key}"
        if tensor.ndim == 1:
            writer.add_tensor(own, tensor)
        else:
            writer.add_tensor(own, gguf.quantize(tensor, _QUANTIZED), raw_dtype=_QUANTIZED)
