"""Loading of the `--encoder` text encoder: a tokenizer and a table of token vectors."""

import json
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
from xxhash import xxh3_64_hexdigest

from coclick.catalogue.embeddings import NO_ENCODER, Encoder
from coclick.errors import CoclickError

_MODEL2VEC_FILES = ("tokenizer.json", "model.safetensors")
# Sentence Transformers saves a Model2Vec model in a subdirectory.
_MODEL2VEC_SUBDIRECTORIES = ("", "0_StaticEmbedding/")
# Only these two files are read, because the package's own loader would access the network.
_WORDLLAMA_FILES = (
    "wordllama/tokenizers/l2_supercat_tokenizer_config.json",
    "wordllama/weights/l2_supercat_256.safetensors",
)


@cache
def load_encoder(name: str) -> Encoder:
    """Load `none`, `wordllama`, or a Model2Vec model by its directory or Hugging Face name."""
    if name == "none":
        return NO_ENCODER
    try:
        return _read_encoder(*_locate_files(name))
    except PackageNotFoundError:
        raise CoclickError(
            "--encoder wordllama needs the wordllama extra: run `pip install '.[wordllama]'`"
            " in coclick's checkout"
        ) from None
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise CoclickError(
            f"cannot load the encoder {name} ({cause}): give --encoder the directory or the"
            " Hugging Face name of a Model2Vec model, or give --encoder none"
        ) from None


def _locate_files(name: str) -> list[Path]:
    """Return the tokenizer's and the weights' paths. Only an uncached model needs the network."""
    if name == "wordllama":
        return [Path(str(distribution(name).locate_file(file))) for file in _WORDLLAMA_FILES]
    layouts = [[prefix + file for file in _MODEL2VEC_FILES] for prefix in _MODEL2VEC_SUBDIRECTORIES]
    is_directory = Path(name).is_dir()
    for files in layouts:
        paths = [Path(name, file) if is_directory else _find_in_cache(name, file) for file in files]
        if len(existing := [path for path in paths if path and path.is_file()]) == len(files):
            return existing
    for files in [] if is_directory else layouts:
        if downloaded := _download_files(name, files):
            return downloaded
    raise ValueError(f"it has no {' and '.join(_MODEL2VEC_FILES)}")


def _find_in_cache(name: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    return Path(path) if isinstance(path := try_to_load_from_cache(name, file), str) else None


def _download_files(name: str, files: list[str]) -> list[Path] | None:
    """Download `files` with a progress bar. Return None if the model does not have them."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return [Path(hf_hub_download(name, file)) for file in files]
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError:
        raise ValueError("it is not in the cache, and Hugging Face cannot be reached") from None


def _read_encoder(tokenizer_file: Path, weights_file: Path) -> Encoder:
    tokenizer_json = tokenizer_file.read_text("utf-8")
    tokenizer = Tokenizer.from_str(tokenizer_json).compile()
    with safe_open(weights_file, "numpy") as file:
        tensor_names = {"embeddings", "embedding.weight", "mapping", "weights"} & set(file.keys())
        tensors = {name: file.get_tensor(name) for name in tensor_names}
    table = tensors.get("embeddings", tensors.get("embedding.weight"))
    if table is None or table.ndim != 2:
        raise ValueError("it has no table of token vectors")
    # With a quantised vocabulary, tokens share rows and each token has its own weight.
    if "mapping" in tensors:
        table = table[tensors["mapping"]]
    if "weights" in tensors:
        table = table * tensors["weights"][:, None].astype(np.float32)
    if len(table) < tokenizer.get_vocab_size():
        raise ValueError("its tokenizer has more tokens than its table has rows")
    model = json.loads(tokenizer_json)["model"]
    unknown_token_id = model.get("unk_id", tokenizer.token_to_id(model.get("unk_token") or ""))
    if unknown_token_id is not None:
        table[unknown_token_id] = 0

    def tokenize(texts: list[str]) -> list[list[int]]:
        encodings = tokenizer.encode_batch(
            list(texts), add_special_tokens=False, padding=None, truncation=None
        )
        return [encoding.ids for encoding in encodings]

    return Encoder(xxh3_64_hexdigest(np.ascontiguousarray(table).data)[:8], tokenize, table)
