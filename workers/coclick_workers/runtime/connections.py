"""Creation of Kafka and Redis clients. They are imported lazily, to keep startup fast."""

import re
import ssl
from typing import TYPE_CHECKING

from coclick.errors import CoclickError
from coclick.messaging.protocol import Log
from coclick.store.primitives import Store
from coclick_workers.config.settings import Settings
from coclick_workers.runtime import metrics

if TYPE_CHECKING:
    from coclick.messaging.kafka.auth import SaslAuth
    from coclick.store.backends.redis import RedisStore


def open_store(settings: Settings) -> Store:
    """Connect to Redis, and check that its eviction policy cannot drop keys."""
    store = create_lazy_store(settings)
    store.check_eviction_policy()
    return store


def create_lazy_store(settings: Settings) -> RedisStore:
    """Return a store that does not contact Redis until it is first used."""
    from coclick.store.backends.redis import RedisStore

    return RedisStore(settings.redis, settings.namespace, metrics.REDIS_SECONDS.observe)


def open_log(settings: Settings, member_id: str = "coclick") -> Log:
    """Return a Kafka log. `member_id` is its client id in consumer groups."""
    from coclick.messaging.kafka.connection import Connection
    from coclick.messaging.kafka.log import KafkaLog

    codec = None if settings.kafka_compression == "none" else settings.kafka_compression
    tls, auth = _build_tls_context(settings), _build_sasl_auth(settings)
    return KafkaLog(Connection(settings.kafka, tls, auth, settings.group_timeout, codec, member_id))


def _build_sasl_auth(settings: Settings) -> SaslAuth | None:
    from coclick.messaging.kafka import auth

    mechanism, user, password = settings.kafka_sasl, settings.kafka_user, settings.kafka_password
    if mechanism == "AWS_MSK_IAM":
        return auth.AwsIamAuth()
    if not (mechanism or user or password or settings.kafka_oauth_url):
        return None
    if not (mechanism and user and password):
        raise CoclickError("SASL needs all of --kafka-sasl, --kafka-user and --kafka-password")
    if mechanism != "OAUTHBEARER":
        return auth.PasswordAuth(mechanism, user, password)
    if not re.fullmatch(r"https?://[\w.:-]+(/[!-~]*)?", url := settings.kafka_oauth_url or ""):
        raise CoclickError("OAUTHBEARER needs --kafka-oauth-url, such as https://host/oauth/token")
    if not all(re.fullmatch("[A-Za-z]+=[ -~]+", pair) for pair in settings.kafka_oauth_extension):
        raise CoclickError("write each --kafka-oauth-extension as NAME=VALUE")
    extensions = dict(pair.split("=", 1) for pair in settings.kafka_oauth_extension)
    return auth.OAuthBearerAuth(url, user, password, settings.kafka_oauth_scope, extensions)


def _build_tls_context(settings: Settings) -> ssl.SSLContext | None:
    has_tls_files = settings.kafka_ca_file or settings.kafka_cert_file
    if not (settings.kafka_tls or has_tls_files or settings.kafka_sasl == "AWS_MSK_IAM"):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, password="")
    except OSError as error:
        raise CoclickError(f"cannot read Kafka's TLS files ({error}): give PEM files") from None
    return context
