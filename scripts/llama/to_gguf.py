"""Converts SmolLM2's safetensors to an F16 GGUF file.

llama.cpp's own converter needs PyTorch, which is several times larger than the model.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Config:
    """The fields of config.json that llama.cpp needs."""

    hidden_size: int
    intermediate_size: int
    max_position_embeddings: int
    num_attention_heads: int
    num_hidden_layers: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float


def read_config(source: Path) -> Config:
    fields = json.loads((source / "config.json").read_bytes())
    return Config(**{name: fields[name] for name in Config.__annotations__})


def read_tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    """Parses the file directly, since NumPy has no bfloat16 for a library to return."""
    raw = memoryview(path.read_bytes())
    data_start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(bytes(raw[8:data_start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}; only BF16 is supported")
        start, end = entry["data_offsets"]
        halves = np.frombuffer(raw[data_start + start : data_start + end], dtype="<u2")
        # A bfloat16 is the upper half of a float32.
        widened = halves.astype(np.uint32) << 16
        yield name, widened.view(np.float32).reshape(entry["shape"])


def interleave_rotary_pairs(weights: Weights, heads: int) -> Weights:
    """Transformers keeps a rotary pair half a head apart; llama.cpp wants it adjacent."""
    by_half = weights.reshape(heads, 2, -1, weights.shape[1])
    return by_half.swapaxes(1, 2).reshape(weights.shape)


def add_architecture(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=lambda token: ids[token])
    control = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if ids[token] in control else gguf.TokenType.NORMAL
            for token in tokens
        ]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def add_tensors(writer: gguf.GGUFWriter, source: Path, config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in read_tensors(source / "model.safetensors"):
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            raise ValueError(f"{name} is not a tensor of the Llama architecture")
        if "q_proj" in name:
            weights = interleave_rotary_pairs(weights, config.num_attention_heads)
        elif "k_proj" in name:
            weights = interleave_rotary_pairs(weights, config.num_key_value_heads)
        # llama.cpp expects the norms, which are vectors, at full precision.
        is_matrix = weights.ndim > 1
        writer.add_tensor(
            gguf_name, weights.astype(np.float16) if is_matrix else weights
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the downloaded model's folder")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    arguments = parser.parse_args()

    config = read_config(arguments.source)
    writer = gguf.GGUFWriter(arguments.output, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, arguments.source)
    add_tensors(writer, arguments.source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
