"""Translation of kafka-python's errors into transient or permanent errors with a remedy."""

import logging

from kafka import errors

from coclick.errors import CoclickError, RejectedError, UnavailableError

_CREATE_MANUALLY = "create it yourself, as `coclick topics` prints"
_RAISE_SIZE_LIMIT = "raise the topic's max.message.bytes"
_CHANGE_CODEC = "set --kafka-compression to a supported codec, or to none"
# The remedy for each error that a retry would not fix.
_REMEDIES = {
    errors.InvalidConfigurationError: _CREATE_MANUALLY,
    errors.PolicyViolationError: f"have the policy changed, or {_CREATE_MANUALLY}",
    errors.InvalidReplicationFactorError: (
        f"lower the brokers' default.replication.factor, or {_CREATE_MANUALLY}"
    ),
    errors.InvalidPartitionsError: f"change --partitions, or {_CREATE_MANUALLY}",
    errors.InvalidTopicError: "give the topic another name",
    errors.InvalidSessionTimeoutError: (
        "set --group-timeout between the brokers' group.min.session.timeout.ms and"
        " group.max.session.timeout.ms"
    ),
    errors.InconsistentGroupProtocolError: (
        "another application uses the group, so set --group-prefix"
    ),
    errors.GroupMaxSizeReachedError: "run fewer replicas, or raise the brokers' group.max.size",
    errors.MessageSizeTooLargeError: _RAISE_SIZE_LIMIT,
    errors.RecordListTooLargeError: "raise the topic's segment.bytes",
    errors.InvalidRecordError: "give the topic the cleanup.policy that `coclick topics` prints",
    errors.InvalidTimestampError: "check this machine's clock",
    errors.UnsupportedCompressionTypeError: _CHANGE_CODEC,
    errors.UnsupportedForMessageFormatError: _CHANGE_CODEC,
    errors.UnsupportedSaslMechanismError: "set --kafka-sasl to an enabled mechanism",
    errors.UnsupportedVersionError: (
        "the broker does not support a Kafka API version that coclick needs"
    ),
    errors.AuthorizationError: "widen the user's ACLs",
}


class _BootstrapErrorHandler(logging.Handler):
    """Captures the cause of a bootstrap failure, which the client logs but raises as a timeout."""

    error: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for error in (arg for arg in record.args or () if isinstance(arg, Exception)):
            # The bootstrap deadline often interrupts the last attempt, which hides the real cause.
            is_timeout = isinstance(error, errors.KafkaTimeoutError) or "timed out" in str(error)
            if "Bootstrap connection" in record.msg and not is_timeout:
                self.error = error


_bootstrap_handler = _BootstrapErrorHandler()
logging.getLogger("kafka.net.manager").addHandler(_bootstrap_handler)


def translate_error(
    error: Exception, servers: str, action: str, auth_hint: str | None
) -> CoclickError:
    """Return the `CoclickError` for a kafka-python `error`.

    `action` completes "Kafka rejected", as in "the creation of topic x". `auth_hint` names the SASL
    settings to check, or is None without SASL.
    """
    if "Unable to bootstrap" in str(error):
        error, _bootstrap_handler.error = _bootstrap_handler.error or error, None
    error_text = " ".join(str(error).removesuffix(": None").split())[:600]
    broker = f"Kafka at {servers}"
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return CoclickError(f"{broker} rejected the login: check {auth_hint}")
    for error_class, remedy in _REMEDIES.items():
        if isinstance(error, error_class):
            return RejectedError(f"{broker} rejected {action} ({error_text}): {remedy}")
    if "CERTIFICATE_VERIFY_FAILED" in error_text:
        remedy = "give --kafka-ca-file"
        if "mismatch" in error_text:
            remedy = "in COCLICK_KAFKA, use the name that its certificate has"
        return CoclickError(f"{broker} is not trusted ({error_text}): {remedy}")
    if "Coordinator" in type(error).__name__:
        return UnavailableError(
            f"{broker} has not yet elected a coordinator for the consumer group"
        )
    if isinstance(error, errors.BrokerResponseError):
        return UnavailableError(f"{broker} is temporarily unavailable ({error_text})")
    remedy = "start it, or check COCLICK_KAFKA and the TLS and SASL settings"
    # Over TLS the client often misses the broker's authentication error and sees only a disconnect.
    if auth_hint and "socket disconnected" in error_text:
        remedy = f"if it is up, check {auth_hint}, and the TLS settings"
    return UnavailableError(f"cannot use {broker} ({error_text}): {remedy}")
