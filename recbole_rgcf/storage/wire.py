"""Dataclasses as JSON and plain tensors, so that opening a file runs none of its author's code.

A class states its wire name and those of its fields. Renaming Python names never changes a file.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields

from torch import Tensor

type Tensors = dict[str, Tensor]

_wire_names: dict[type, tuple[str, Mapping[str, str]]] = {}
_classes: dict[str, type] = {}


def register_wire_type[T](wire_name: str, **attributes: str) -> Callable[[type[T]], type[T]]:
    """Return a decorator that makes a dataclass storable.

    Args:
        wire_name: The class's name in files.
        attributes: For each field's name in files, the attribute that holds it.
    """

    def register_class(cls: type[T]) -> type[T]:
        field_names = {field.name for field in fields(cls)}  # type: ignore[arg-type]
        assert field_names == set(attributes.values()), f"{cls} must map each of {field_names}"
        _wire_names[cls] = wire_name, attributes
        _classes[wire_name] = cls
        return cls

    return register_class


def encode_value(value: object, tensors: Tensors) -> object:
    """Describe `value` in JSON's types, and add its tensors to `tensors`."""
    if isinstance(value, Tensor):
        name = f"part{len(tensors)}"
        tensors[name] = value.detach().cpu().contiguous()
        return {"tensor": name}
    if isinstance(value, tuple):
        return [encode_value(element, tensors) for element in value]
    if isinstance(value, dict):
        return {"mapping": {key: encode_value(element, tensors) for key, element in value.items()}}
    if type(value) in _wire_names:
        wire_name, attributes = _wire_names[type(value)]
        parts = {
            name: encode_value(getattr(value, attribute), tensors)
            for name, attribute in attributes.items()
        }
        return {"type": wire_name, "parts": parts}
    return value


def decode_value(description: object, tensors: Tensors) -> object:
    """The inverse of `encode_value`. A field that the description lacks takes its default.

    Raises:
        KeyError: The description names an unknown class, field or tensor.
    """
    match description:
        case list():
            return tuple(decode_value(element, tensors) for element in description)
        case {"tensor": name}:
            return tensors[name]
        case {"mapping": mapping}:
            return {key: decode_value(element, tensors) for key, element in mapping.items()}
        case dict():
            cls = _classes[description["type"]]
            attributes = _wire_names[cls][1]
            parts = description["parts"].items()
            return cls(**{attributes[name]: decode_value(part, tensors) for name, part in parts})
    return description
