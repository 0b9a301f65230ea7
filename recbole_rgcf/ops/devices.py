"""Move nested dataclasses of tensors between devices."""

from dataclasses import fields, is_dataclass, replace
from typing import cast

from torch import Tensor

from recbole_rgcf.ops.sparse import Device


def move_to_device[T](value: T, device: Device) -> T:
    """Return `value`, such as a scorer or any part of one, with its tensors on `device`."""
    result: object = value
    if isinstance(value, Tensor):
        result = value.to(device)
    elif isinstance(value, tuple):
        result = tuple(move_to_device(element, device) for element in value)
    elif isinstance(value, dict):
        result = {key: move_to_device(element, device) for key, element in value.items()}
    elif is_dataclass(value) and not isinstance(value, type):
        parts = {f.name: move_to_device(getattr(value, f.name), device) for f in fields(value)}
        result = replace(value, **parts)
    return cast(T, result)
