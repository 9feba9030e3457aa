"""Tag with Omikuji's Bonsai. The arguments are VIDEOS CLICKS OUTPUT ENCODER.

The features are tf-idf of a video's stemmed text, of its contexts and of its queries' words, and
its text's embedding under ENCODER, which takes the values of `--encoder`.
"""

import gzip
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import omikuji
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from coclick.events.text import Analyzer


def main(videos_file: Path, clicks_file: Path, output: Path, encoder: str) -> None:
    videos = list(map(json.loads, videos_file.read_bytes().splitlines()))
    stems, contexts = Analyzer().stems, defaultdict(list)
    for click in map(json.loads, gzip.decompress(clicks_file.read_bytes()).splitlines()):
        query = click.get("query", "")
        contexts[click["video"]] += [query or click["session"], *map(str, stems(query))]
    texts = [
        f"{video.get('title', '')}. {video.get('description', '')}".lower() for video in videos
    ]
    blocks = [
        TfidfVectorizer(analyzer=list, sublinear_tf=True).fit_transform(documents)
        for documents in (map(stems, texts), [contexts[video["video"]] for video in videos])
    ]
    if encoder != "none":
        # The encoder's libraries would add to the time of a run without it.
        from coclick_workers.config.encoders import load_encoder

        embeddings = normalize(load_encoder(encoder)(texts))
        blocks.append(csr_array(normalize(embeddings - embeddings.mean(axis=0))))
    features = normalize(hstack(blocks).tocsr())
    rows = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in features]
    tags = sorted({tag for video in videos for tag in video["tags"]})
    tag_indices = {tag: index for index, tag in enumerate(tags)}
    lines = [
        ",".join(str(tag_indices[tag]) for tag in video["tags"])
        + "".join(f" {feature}:{value:.5f}" for feature, value in row)
        for video, row in zip(videos, rows, strict=True)
        if video["tags"] and row
    ]
    bonsai = omikuji.Model.default_hyper_param()
    bonsai.cluster_balanced, bonsai.cluster_k, bonsai.max_depth = False, 100, 3
    with tempfile.NamedTemporaryFile("w") as file:
        print(len(lines), features.shape[1], len(tags), file=file)
        print(*lines, sep="\n", file=file, flush=True)
        model = omikuji.Model.train_on_data(file.name, bonsai, n_threads=1)
    model.init_prediction_thread_pool(1)
    with output.open("w") as results:
        for video, row in zip(videos, rows, strict=True):
            predictions = model.predict(row, top_k=20 + len(video["tags"]))
            ranked = [{"tag": tags[tag], "score": score} for tag, score in predictions]
            print(json.dumps({"video": video["video"], "tags": ranked}), file=results)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
