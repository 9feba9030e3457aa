"""`--encoder`: the default, a Model2Vec directory, and none."""

import json

import huggingface_hub.file_download
import numpy as np
import pytest
from safetensors.numpy import save_file

from coclick.errors import CoclickError
from coclick.events.records import Video
from coclick_workers.config.encoders import load_encoder
from coclick_workers.config.settings import Settings
from tests.support.taggers import compute_results, get_added_tag_names

TOKEN_IDS = {"[UNK]": 0, "hund": 1, "welpe": 2, "auto": 3, "wagen": 4}
EMBEDDINGS = np.array([[9, 9, 9], [1, 0, 0], [1, 0.1, 0], [0, 1, 0], [0.1, 1, 0]], np.float32)


def write_model(path, **tensors):
    """Write a synthetic model in Model2Vec's layout to `path`, and return the path as a string."""
    model = {"type": "WordLevel", "vocab": TOKEN_IDS, "unk_token": "[UNK]"}
    tokenizer = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    unused = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder"))
    (path / "tokenizer.json").write_text(json.dumps(tokenizer | unused | {"added_tokens": []}))
    save_file(tensors, path / "model.safetensors")
    return str(path)


def assign_concepts(tmp_path, titles, concepts, **settings):
    (tmp_path / "concepts.txt").write_text("\n".join(concepts))
    videos = [Video(title, title) for title in titles]
    results = compute_results(videos, [], concepts=tmp_path / "concepts.txt", **settings)
    return [get_added_tag_names(results[title]) for title in titles]


def test_the_default_encoder_matches_synonyms(tmp_path):
    titles, concepts = ["Physician", "Automobiles"], ["doctor", "cars", "piano"]
    assert assign_concepts(tmp_path, titles, concepts, min_score=0.05) == [["doctor"], ["cars"]]
    assert assign_concepts(tmp_path, titles, concepts, min_score=0.05, encoder="none") == [[], []]


def test_a_local_model_supports_another_language_and_ignores_unknown_tokens(tmp_path):
    encoder = write_model(tmp_path, embeddings=EMBEDDINGS)
    assigned_tags = assign_concepts(
        tmp_path, ["Welpe", "Wagen", "Xyz"], ["hund", "auto", "abc"], encoder=encoder
    )
    assert assigned_tags == [["hund"], ["auto"], []]


def test_the_sentence_transformers_layout_is_read(tmp_path):
    (subdirectory := tmp_path / "0_StaticEmbedding").mkdir()
    write_model(subdirectory, **{"embedding.weight": EMBEDDINGS})
    assert load_encoder(str(tmp_path))(["hund auto"]).tolist() == [[1, 1, 0]]


def test_a_cached_encoder_needs_no_network(monkeypatch):
    expected = load_encoder(Settings().encoder).fingerprint
    monkeypatch.delattr(huggingface_hub.file_download, "get_hf_file_metadata")
    assert load_encoder.__wrapped__(Settings().encoder).fingerprint == expected


def test_without_network_or_cache_the_error_names_the_alternatives(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CoclickError, match=r"not in the cache.*directory.*--encoder none"):
        load_encoder.__wrapped__(Settings().encoder)


def test_tokens_may_share_rows(tmp_path):
    mapping, weights = np.array([0, 1, 1, 2, 2]), np.array([1, 1, 2, 1, 3], np.float32)
    directory = write_model(
        tmp_path, embeddings=EMBEDDINGS[[0, 1, 3]], mapping=mapping, weights=weights
    )
    assert load_encoder(directory)(["welpe wagen"]).tolist() == [[2, 3, 0]]


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"other": EMBEDDINGS}, "no table of token vectors"),
        ({"embeddings": EMBEDDINGS[:2]}, "more tokens"),
    ],
)
def test_another_kind_of_model_is_rejected(tmp_path, tensors, cause):
    with pytest.raises(CoclickError, match=cause):
        load_encoder(write_model(tmp_path, **tensors))


def test_a_directory_without_a_model_is_rejected(tmp_path):
    with pytest.raises(CoclickError, match="cannot load the encoder"):
        load_encoder(str(tmp_path))
