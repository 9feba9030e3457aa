"""Conversion between a blend and named arrays. The dataclasses' field names are stored paths."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from coclick.arrays.types import Array
from coclick.signals.sample import TrainingSample
from coclick.tagging.scoring.blend import Blend, BlendWeights
from coclick.tagging.scoring.judged_pairs import JudgedPairScores


def blend_to_arrays(blend: Blend) -> dict[str, Array]:
    arrays = {
        "features": np.array(blend.names, str),
        **dict(_flatten_dataclass("sample", blend.sample)),
    }
    arrays |= _flatten_dataclass("expectations", blend.expectations)
    for signal, learnt in blend.learnt.items():
        arrays |= {f"signals/{signal}/{name}": array for name, array in learnt.items()}
    return arrays | dict(_flatten_dataclass("weights", blend.weights) if blend.weights else ())


def blend_from_arrays(arrays: Mapping[str, Array]) -> Blend:
    if "features" not in arrays:
        # Earlier formats stored no feature names. No tagger has this one, which forces a refit.
        return Blend(("unnamed",))
    if "sample/groups" not in arrays:
        # Fitted without holding out channels, and so for other features. `learn` refits it.
        return Blend(tuple(arrays["features"].tolist()))
    learnt = defaultdict[str, dict[str, Array]](dict)
    for path, array in arrays.items():
        if path.startswith("signals/"):
            _, signal, name = path.split("/", 2)
            learnt[signal][name] = array
    fitted = any(path.startswith("weights/") for path in arrays)
    weights = _restore_dataclass("weights", BlendWeights, arrays) if fitted else None
    names = tuple(arrays["features"].tolist())
    expectations = _restore_dataclass("expectations", JudgedPairScores, arrays)
    return Blend(
        names,
        _restore_dataclass("sample", TrainingSample, arrays),
        dict(learnt),
        weights,
        expectations,
    )


def _flatten_dataclass(path: str, part: object) -> Iterator[tuple[str, Array]]:
    """Yield `(path, array)` for each field of `part`, recursing into nested dataclasses."""
    for name, value in vars(part).items():
        if is_dataclass(value):
            yield from _flatten_dataclass(f"{path}/{name}", value)
        elif isinstance(value, dict):
            yield from ((f"{path}/{name}/{key}", array) for key, array in value.items())
        elif value is not None:
            yield f"{path}/{name}", np.asarray(value)


def _restore_dataclass[Part](
    path: str, value_type: type[Part], arrays: Mapping[str, Array]
) -> Part:
    def restore_field(path: str, value_type: Any) -> object:
        prefix = f"{path}/"
        children = {
            key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)
        }
        if get_origin(value_type) is dict:
            return children
        if get_origin(value_type) is Union:
            return restore_field(path, get_args(value_type)[0]) if children else None
        if isinstance(value_type, type) and is_dataclass(value_type):
            return _restore_dataclass(path, value_type, arrays)
        return arrays[path] if arrays[path].ndim else arrays[path].item()

    return value_type(
        **{
            name: restore_field(f"{path}/{name}", field_type)
            for name, field_type in get_type_hints(value_type).items()
        }
    )
