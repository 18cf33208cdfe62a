"""Keeps out of memory the modules that a library imports for features that a process never uses."""

import importlib
import sys
import threading
from types import ModuleType

_loading = threading.RLock()


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> object:
        """Imports the real module, and returns its attribute."""
        with _loading:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def defer(*names: str) -> None:
    """Has a later `import` of these modules do nothing, until something in them is first used.

    `importlib.util.LazyLoader` will not do, as any `import` statement sets it off.
    """
    for name in names:
        if name in sys.modules:
            continue
        parent, _, child = name.rpartition(".")
        sys.modules[name] = module = _Deferred(name)
        if parent:
            setattr(importlib.import_module(parent), child, module)
