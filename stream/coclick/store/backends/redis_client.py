"""Connections to Redis, Redis Cluster or a Sentinel primary, and translation of their errors."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from coclick.errors import CoclickError, UnavailableError

_CLIENT_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    # redis-py would otherwise silently retry a call that timed out.
    "retry": Retry(NoBackoff(), 0),
    "socket_timeout": 15,
    "socket_connect_timeout": 5,
}
# Short, because a Sentinel replies from memory and a hung one delays the query to the next.
_SENTINEL_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}
_SENTINEL_PORT = 26379
# Transient error replies, some of which have no exception class of their own.
_TRANSIENT_REPLY_PREFIXES = (
    "BUSY",
    "MISCONF",
    "NOREPLICAS",
    "OOM",
    "READONLY",
    "LOADING",
    "MASTERDOWN",
)
# Redis 6.2 wraps the error reply of a command that a script calls.
_SCRIPT_ERROR_PREFIX = re.compile(r"^(?:ERR )?Error running script .*?: -(?=[A-Z]+ )")


class RedisClient:
    """Connects on first use. `address` identifies the servers and never contains a password."""

    def __init__(self, url: str) -> None:
        self._client: Any = None
        try:
            # urlsplit accepts a list of hosts only if none of them is in brackets.
            parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))
            # With an unescaped / ? or #, part of a password would be parsed as the host.
            if "@" in "".join(parts[2:]):
                raise ValueError
            uses_sentinel = parts.scheme.endswith("+sentinel")
            self.address, self._create_client = (
                _parse_sentinel_url(parts) if uses_sentinel else _parse_direct_url(url)
            )
        except ValueError, TypeError, exceptions.RedisError:
            raise CoclickError(
                "COCLICK_REDIS must be a URL such as redis://host:6379,"
                " rediss://user:password@host:6379 or redis+sentinel://host1,host2/NAME, with any"
                " / ? # in the password percent-encoded and only options that redis-py knows"
            ) from None

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """Yield redis-py's client. Raise `UnavailableError` if transient, else `CoclickError`."""
        try:
            self._client = self._client or self._create_client()
            yield self._client
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            # After a failover the address may resolve to a new primary, while the old one keeps its
            # connections open.
            if isinstance(error, exceptions.ReadOnlyError) or ": -READONLY " in str(error):
                self._client = None
            raise _translate_error(error, f"Redis at {self.address}") from None


def _parse_direct_url(url: str) -> tuple[str, Callable[[], Any]]:
    """Return the address and a client factory."""
    # Validate the scheme and options. This opens no socket.
    redis.ConnectionPool.from_url(url).make_connection()
    parts = urlsplit(url)
    address = f"{parts.hostname}:{parts.port or 6379}" if parts.hostname else parts.path
    return address, partial(_connect_server_or_cluster, url)


def _connect_server_or_cluster(url: str) -> Any:
    client: Any = redis.Redis.from_url(url, **_CLIENT_OPTIONS)
    if b"cluster" not in client.execute_command("HELLO", 2):
        return client
    client.close()
    # By default redis-py discards the URL, which is the only way to reconnect once every node has
    # moved.
    return redis.RedisCluster.from_url(url, dynamic_startup_nodes=False, **_CLIENT_OPTIONS)


def _parse_sentinel_url(parts: SplitResult) -> tuple[str, Callable[[], Any]]:
    """Return the address and a client factory.

    The URL's credentials are the primary's. The Sentinels have their own, and the same TLS options.
    """
    credentials, _, hosts = parts.netloc.rpartition("@")
    primary_name, _, database = parts.path.strip("/").partition("/")
    scheme = parts.scheme.removesuffix("+sentinel")
    parse: Any = parse_url
    options = parse(f"{scheme}://{credentials}@/{int(database or 0)}?{parts.query}")
    options["ssl"] = options.pop("connection_class", None) is SSLConnection
    sentinel_credentials = {
        option: options.pop(f"sentinel_{option}", None) for option in ("username", "password")
    }
    # Validate the options. This opens no socket.
    redis.Redis(**options).connection_pool.make_connection()
    host_urls = [urlsplit(f"//{host}") for host in unquote(hosts).split(",")]
    if not (primary_name and all(url.hostname for url in host_urls)):
        raise ValueError
    sentinels = [(url.hostname or "", url.port or _SENTINEL_PORT) for url in host_urls]
    tls_options = {option: value for option, value in options.items() if option.startswith("ssl")}
    manager = redis.Sentinel(
        sentinels,
        sentinel_kwargs=_CLIENT_OPTIONS | _SENTINEL_TIMEOUTS | tls_options | sentinel_credentials,
    )
    address = f"{unquote(hosts)}/{unquote(primary_name)}"
    return address, partial(manager.master_for, unquote(primary_name), **_CLIENT_OPTIONS | options)


def _translate_error(error: Exception, server: str) -> CoclickError:
    error_text = _SCRIPT_ERROR_PREFIX.sub("", str(error))
    summary = error_text.partition("\n")[0][:200]
    if "CERTIFICATE_VERIFY_FAILED" in error_text:
        reason = error_text.partition("certificate verify failed: ")[2].partition(" (_ssl")[0]
        advice = "add ?ssl_ca_certs=FILE to its URL"
        if "mismatch" in reason:
            advice = "the URL, and any address that a cluster or Sentinel announces, must use a"
            advice += " name that is on its certificate"
        elif "expired" in reason or "not yet valid" in reason:
            advice = "renew the certificate, or set this machine's clock"
        return CoclickError(f"{server} is not trusted ({reason}): {advice}")
    if isinstance(error, MasterNotFoundError):
        # Do not quote the error: its text lists each Sentinel's connection options.
        if "AuthenticationError" in error_text:
            return CoclickError(
                f"the Sentinels of {server} refused the login: check ?sentinel_password= and"
                " sentinel_username in its URL"
            )
        return UnavailableError(
            f"no Sentinel names a primary for {server}: unless it is failing over, check their"
            " addresses and the primary's name in COCLICK_REDIS"
        )
    if isinstance(error, exceptions.AuthenticationError):
        return CoclickError(f"{server} refused the login: check the user and password in its URL")
    if isinstance(error, exceptions.NoPermissionError) or "ACL" in summary:
        return CoclickError(f"{server} refused a command ({summary}): widen the user's ACL")
    if isinstance(error, exceptions.OutOfMemoryError) or summary.startswith("OOM"):
        return UnavailableError(f"{server} is full: raise its maxmemory")
    if not isinstance(error, exceptions.ResponseError):
        return UnavailableError(
            f"cannot reach {server} ({summary}): start it, or set COCLICK_REDIS"
        )
    transient_types = (exceptions.ReadOnlyError, exceptions.ClusterError, exceptions.TryAgainError)
    if isinstance(error, (*transient_types, exceptions.AskError)) or summary.startswith(
        _TRANSIENT_REPLY_PREFIXES
    ):
        return UnavailableError(f"{server} is temporarily unavailable ({summary})")
    return CoclickError(f"{server} answered: {summary}")
