"""Connection settings, and the creation of kafka-python clients from them."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from kafka import errors

from coclick.errors import UnavailableError
from coclick.messaging.kafka.auth import SaslAuth
from coclick.messaging.kafka.errors import translate_error

REQUEST_TIMEOUT_MS = 15_000


@dataclass(frozen=True)
class Connection:
    servers: str
    tls: ssl.SSLContext | None = None
    auth: SaslAuth | None = None
    # Seconds without a heartbeat after which the group reassigns a member's partitions.
    group_timeout: float = 10
    compression: str | None = "lz4"
    # The client id used when joining a consumer group.
    member_id: str = "coclick"
    _has_connected: threading.Event = field(
        default_factory=threading.Event, compare=False, repr=False
    )

    def create_client(self, client_class: Any, **options: Any) -> Any:
        """Create a kafka-python admin client, producer or consumer. `options` override defaults."""
        with ExitStack() as on_failure:
            # A client that fails to connect would leak its thread and sockets on every attempt.
            def create_network_client(**config: Any) -> Any:
                network_client = client_class.DEFAULT_CONFIG["kafka_client"](**config)
                on_failure.callback(network_client.close)
                return network_client

            client = client_class(
                **self._get_common_options() | options, kafka_client=create_network_client
            )
            on_failure.pop_all()
        self._has_connected.set()
        return client

    def _get_common_options(self) -> dict[str, Any]:
        protocol = "SSL" if self.tls else "PLAINTEXT"
        return {
            "bootstrap_servers": [server.strip() for server in self.servers.split(",")],
            "client_id": "coclick",
            "security_protocol": f"SASL_{protocol}" if self.auth else protocol,
            "ssl_context": self.tls,
            **(self.auth.get_client_options() if self.auth else {}),
            "bootstrap_timeout_ms": 5000,
            # Azure Event Hubs needs more than 20 s.
            "request_timeout_ms": 25_000,
            "reconnect_backoff_max_ms": 2000,
            # Azure silently drops connections that have been idle for four minutes.
            "connections_max_idle_ms": 180_000,
            # Bounds the delay before new partitions are discovered.
            "metadata_max_age_ms": 5000,
        }

    @contextmanager
    def translate_errors(self, action: str = "access") -> Iterator[None]:
        """Convert kafka-python's errors to `CoclickError`. `action` completes "Kafka rejected"."""
        try:
            yield
        except (errors.KafkaError, OSError) as error:
            auth_hint = self.auth.settings_hint if self.auth else None
            translated = translate_error(error, self.servers, action, auth_hint)
            # Credentials that were accepted before may be in rotation, so the caller retries.
            if self._has_connected.is_set() and "rejected the login" in str(translated):
                translated = UnavailableError(str(translated))
            raise translated from None
