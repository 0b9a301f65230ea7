"""Ways to change one of RecBole's modules without affecting the libraries that it imports."""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any


class ModuleOverlay:
    """A proxy for `module` in which the attributes named in `overrides` have other values."""

    def __init__(self, module: ModuleType, **overrides: Any) -> None:
        vars(self).update(overrides, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def wrap_function(function: Any, wrapper: Callable[..., Any]) -> None:
    """Redirect every call of a function, including calls through names imported earlier.

    Args:
        function: A Python function without a closure. It is modified in place.
        wrapper: Called with a copy of the unmodified function, followed by the call's arguments.
    """

    def call_wrapper(*args: Any, _wrapper: Any, _original: Any, **kwargs: Any) -> Any:
        return _wrapper(_original, *args, **kwargs)

    original = FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        kwdefaults=function.__kwdefaults__,
    )
    function.__code__ = call_wrapper.__code__
    function.__defaults__ = None
    function.__kwdefaults__ = {"_wrapper": wrapper, "_original": original}
    function.__wrapped__ = original
