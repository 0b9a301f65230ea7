"""Run code around the import of a module, so that `register` need not import RecBole or torch."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

type ImportContext = Callable[[Any], AbstractContextManager[None]]
type ImportCallback = Callable[[Any], None]

_contexts: defaultdict[str, list[ImportContext]] = defaultdict(list)
_callbacks: defaultdict[str, list[ImportCallback]] = defaultdict(list)


class _HookLoader:
    """Delegates to the module's real loader, and runs the hooks around its `exec_module`."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        with ExitStack() as stack:
            for create_context in _contexts.get(module.__name__, ()):
                stack.enter_context(create_context(module))
            self._loader.exec_module(module)
        for callback in _callbacks.get(module.__name__, ()):
            callback(module)


class _HookFinder:
    """Asks the other finders for a module that has hooks, and wraps its loader."""

    def __init__(self) -> None:
        self._pending_names: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another library's finder may delegate in the same way, and so call this one again.
        if (name not in _contexts and name not in _callbacks) or name in self._pending_names:
            return None
        self._pending_names.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec: Any = next(filter(None, specs), None)
        finally:
            self._pending_names.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _HookLoader(spec.loader)
        return spec  # type: ignore[no-any-return]


_finder = _HookFinder()


def _install_finder() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def add_import_context(module_name: str, create_context: ImportContext) -> None:
    """Execute a module inside a context manager, when it is imported.

    Args:
        module_name: The full name of the module. If it is already imported, nothing happens.
        create_context: Takes the module, which is still empty, and returns the context manager.
    """
    _install_finder()
    _contexts[module_name].append(create_context)


def add_import_callback(module_name: str, callback: ImportCallback) -> None:
    """Call a function after a module is imported, or immediately if it already is.

    Args:
        module_name: The full name of the module.
        callback: Takes the executed module.
    """
    _install_finder()
    _callbacks[module_name].append(callback)
    if (module := sys.modules.get(module_name)) is not None:
        callback(module)
