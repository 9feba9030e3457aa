"""Every setting, declared once. Each field generates a flag, a variable and a TOML key."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

import click

from coclick.tagging.methods import METHODS

SettingGroup = Literal["input", "tagging", "secret", "kafka", "redis", "workers", "web", "logging"]

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SECONDS = click.FloatRange(0, 86_400)
_DAYS = click.IntRange(0)


def _setting(
    group: SettingGroup, default: Any, help: str, click_type: Any = None, secret: bool = False
) -> Any:
    """Declare a `Settings` field. `click_type` is its click type; `secret` omits it from `repr`."""
    return dataclasses.field(
        default=default,
        repr=not secret,
        metadata={"group": group, "help": help, "type": click_type},
    )


@dataclasses.dataclass(frozen=True)
class Settings:
    field: tuple[str, ...] = _setting("input", (), "Read a field from another name: video=doc.id.")
    where: tuple[str, ...] = _setting("input", (), "Keep only clicks that match: seconds>=30.")
    encoding: str | None = _setting(
        "input", None, "Encoding of text files, if it is ambiguous: cp1252."
    )
    schema_registry: str | None = _setting(
        "input", None, "URL of the registry for Avro, Protobuf and JSON Schema.", secret=True
    )
    trust_click_text: bool = _setting(
        "input", False, "Take titles and tags from clicks on a topic, not only from files."
    )
    trust_click_counts: bool = _setting(
        "input", False, "Let one record on a topic count as many visitors, as a file's row does."
    )

    method: str = _setting("tagging", "blend", "Tagging method.", click.Choice(list(METHODS)))
    top: int = _setting("tagging", 20, "Maximum tags added to a video.", click.IntRange(0, 500))
    min_score: float | None = _setting(
        "tagging",
        None,
        "Minimum score of an added tag.  [default: 0.7 for the blend, else 0.2]",
        click.FloatRange(0, 1),
    )
    concepts: Path | None = _setting(
        "tagging",
        None,
        "Extra tags to assign: a list, or a table with synonyms and parents.",
        _FILE,
    )
    only_concepts: bool = _setting("tagging", False, "Add no tag that --concepts does not list.")
    new_tags: bool = _setting("tagging", True, "Add phrases of titles and queries as new tags.")
    encoder: str = _setting(
        "tagging",
        "minishlab/potion-base-8M",
        "Text encoder: a Model2Vec model's directory or Hugging Face name, wordllama, or none.",
    )
    alias: tuple[str, ...] = _setting("tagging", (), "Map a variant to a tag: networks=network.")
    language: str = _setting(
        "tagging", "english", "Language of the stemmer and stop words, or none."
    )
    damping: float = _setting(
        "tagging",
        0.5,
        "Damping factor of tag propagation in the +tp methods.",
        click.FloatRange(0, 1, min_open=True, max_open=True),
    )
    dimensions: int = _setting(
        "tagging", 200, "Dimensions of the learnt word vectors.", click.IntRange(1, 1000)
    )
    learning_rate: float = _setting(
        "tagging", 0.06, "SGD learning rate of the word vectors.", click.FloatRange(0)
    )
    as_printed: bool = _setting(
        "tagging", False, "Learn the vectors just as the paper does: see docs/methods.md."
    )
    hash_key: str | None = _setting(
        "secret", None, "Secret under which user and session ids are hashed.", secret=True
    )
    previous_hash_key: tuple[str, ...] = _setting(
        "secret", (), "An earlier --hash-key, under which erasures were made.", secret=True
    )

    kafka: str = _setting("kafka", "localhost:9092", "Bootstrap servers, separated by commas.")
    namespace: str = _setting("kafka", "coclick", "Prefix of every group, key and default topic.")
    clicks_topic: tuple[str, ...] = _setting("kafka", (), "Your own topics of clicks.")
    videos_topic: str | None = _setting("kafka", None, "Your own topic of videos.")
    verdicts_topic: str | None = _setting("kafka", None, "Your own topic of verdicts.")
    tags_topic: str | None = _setting("kafka", None, "Your own name for the topic of results.")
    rejects_topic: str | None = _setting("kafka", None, "Your own name for the topic of rejects.")
    control_topic: str | None = _setting(
        "kafka", None, "Another namespace's control topic, to share its blocks and erasures."
    )
    group_prefix: str | None = _setting(
        "kafka", None, "Prefix of the groups, if not the namespace."
    )
    partitions: int = _setting(
        "kafka", 4, "Partitions of a topic that is created.", click.IntRange(1)
    )
    kafka_tls: bool = _setting("kafka", False, "Use TLS. A CA or certificate file implies it.")
    kafka_ca_file: Path | None = _setting("kafka", None, "CA certificates to trust, as PEM.", _FILE)
    kafka_cert_file: Path | None = _setting(
        "kafka", None, "Client certificate and key, as PEM.", _FILE
    )
    kafka_sasl: str | None = _setting(
        "kafka",
        None,
        "SASL mechanism.",
        click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]),
    )
    kafka_user: str | None = _setting("kafka", None, "SASL user, or OAuth client id.")
    kafka_password: str | None = _setting(
        "kafka", None, "SASL password, or OAuth client secret.", secret=True
    )
    kafka_oauth_url: str | None = _setting("kafka", None, "Token endpoint for OAUTHBEARER.")
    kafka_oauth_scope: str | None = _setting("kafka", None, "OAuth scope of the token.")
    kafka_oauth_extension: tuple[str, ...] = _setting(
        "kafka", (), "SASL extension sent with the token: logicalCluster=lkc-1."
    )
    kafka_compression: str = _setting(
        "kafka",
        "lz4",
        "Compression codec of produced records.",
        click.Choice(["none", "gzip", "snappy", "lz4", "zstd"]),
    )

    redis: str = _setting(
        "redis", "redis://localhost:6379", "URL of Redis or a cluster node.", secret=True
    )

    start: str | None = _setting(
        "workers",
        None,
        "Where a new deployment starts in the clicks: earliest (the default), latest or a time.",
    )
    retag_interval: float = _setting(
        "workers", 2.0, "Seconds for which clicks are batched before retagging.", _SECONDS
    )
    model_interval: float = _setting("workers", 30.0, "Minimum seconds between models.", _SECONDS)
    group_timeout: float = _setting(
        "workers",
        10.0,
        "Seconds without a heartbeat before a worker's partitions are reassigned.",
        click.FloatRange(1, 300),
    )
    cache: str = _setting(
        "workers", "~/.cache/coclick/workers", "Directory for the workers' snapshots, or none."
    )
    keep_query_days: int = _setting(
        "workers", 365, "Days that an unclicked query edge is kept; 0 for ever.", _DAYS
    )
    keep_session_days: int = _setting(
        "workers", 90, "Days that an unclicked session or user edge is kept; 0 for ever.", _DAYS
    )
    result_format: Literal["json", "msgpack"] = _setting(
        "workers", "json", "Encoding of results.", click.Choice(["json", "msgpack"])
    )
    metrics: str | None = _setting(
        "workers",
        None,
        "HOST:PORT for metrics and health; else the first free port from 127.0.0.1:9464.",
    )

    listen: str = _setting("web", "127.0.0.1:8400", "HOST:PORT for the page and the API.")
    token: str | None = _setting(
        "web", None, "API token. Required to listen on a non-loopback address.", secret=True
    )
    review_token: str | None = _setting(
        "web",
        None,
        "Token for submitting verdicts. Required for that if --token is set.",
        secret=True,
    )

    log_format: str = _setting("logging", "text", "Log format.", click.Choice(["text", "json"]))
