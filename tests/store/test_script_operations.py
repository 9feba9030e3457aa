"""The names by which `RedisStore` selects functions in `apply.lua`."""

import re
from importlib.resources import files
from typing import get_args

import pytest

from coclick.store.backends.redis import RedisStore
from coclick.store.primitives import (
    Increment,
    MergeEdges,
    Operation,
    Precondition,
    Set,
    SetIfAbsent,
    SetIfGreater,
    SetIfNewer,
)

EXPECTED_NAMES = {
    Precondition: "Expect",
    Increment: "Add",
    SetIfGreater: "Max",
    Set: "Set",
    SetIfAbsent: "Fill",
    SetIfNewer: "PutIfNewer",
    MergeEdges: "Merge",
}


@pytest.mark.parametrize("operation_type", get_args(Operation))
def test_operation_is_sent_under_its_lua_name(operation_type):
    store = RedisStore("unix:///never-connected", "test")
    [step] = store._encode_operation(0, operation_type("table", [b"field"], [b"value"]))
    assert step[0] == EXPECTED_NAMES[operation_type]


def test_script_handles_exactly_those_names():
    script = files("coclick.store.backends").joinpath("apply.lua").read_text()
    handled = re.findall(r"(?:^function \w+\.|if name == ')(\w+)", script, re.MULTILINE)
    assert sorted(handled) == sorted(EXPECTED_NAMES.values())
