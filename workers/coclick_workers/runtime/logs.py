"""Logging to stderr, as text or as JSON lines."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any, NoReturn

# tqdm options: show a bar only on a terminal, and only for slow operations.
PROGRESS_BAR_OPTIONS: dict[str, Any] = {"disable": None, "leave": False, "delay": 0.5}


def replace_unprintable(line: str) -> str:
    """Replace unprintable characters with spaces, so that input cannot inject escape sequences."""
    return "".join(character if character.isprintable() else " " for character in line)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = super().format(record)
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": message})


def configure_logging(log_format: str, level: int) -> None:
    handler = logging.StreamHandler()
    text_formatter = logging.Formatter(
        "%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"
    )
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text_formatter)
    # The clients log every retry and could quote a record. Their errors also arrive as exceptions.
    handler.addFilter(lambda record: not record.name.startswith(("kafka", "redis")))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("coclick_workers").setLevel(level)
    if log_format == "json":
        logging.captureWarnings(True)
        sys.excepthook = lambda *exc_info: logging.critical("crashed", exc_info=exc_info)


def exit_with_error(message: str) -> NoReturn:
    """Exit with status 1 and a one-line `message` in the configured log format."""
    if any(isinstance(handler.formatter, _JsonFormatter) for handler in logging.root.handlers):
        logging.critical(message)
        sys.exit(1)
    sys.exit(f"coclick: {message}")
