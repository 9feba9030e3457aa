"""The exception types that callers distinguish."""


class CoclickError(Exception):
    """An error that the user must fix. The message is one line and includes the remedy."""


class UnavailableError(CoclickError):
    """A transient server failure. Workers back off and retry."""


class RejectedError(CoclickError):
    """A server permanently rejected this request, so retrying it cannot succeed."""
