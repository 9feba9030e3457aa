"""External programs. A missing program skips its tests, or fails them under CI."""

import os
from contextlib import contextmanager

import pytest

from programs import MissingProgramError, find_program


@contextmanager
def _skip_if_missing():
    try:
        yield
    except MissingProgramError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def require_program(name, *, debian=None, conda=None):
    """Return the path of the program `name`, installing it if necessary."""
    with _skip_if_missing():
        return find_program(name, debian=debian, conda=conda)


def require_valkey():
    return require_program("valkey-server", debian="valkey-server", conda="valkey-server")


@contextmanager
def run_server(server):
    """Start `server`, and kill it on exit."""
    try:
        with _skip_if_missing():
            server.start()
        yield server
    finally:
        server.kill()
