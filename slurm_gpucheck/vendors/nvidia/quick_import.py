"""Importing pynvml in less than half of the time. Only for a child process that does nothing else.

It imports three large modules for one small function each. Stand-ins offer those functions, and load the
real module for anything else that a later pynvml may want.
"""

import _thread
import sys
from types import ModuleType


def pynvml() -> ModuleType:
    _stand_in("ctypes.util", find_library=lambda name: _real("ctypes.util").find_library(name))
    _stand_in("string", capwords=_capwords)
    _stand_in("threading", Lock=_thread.allocate_lock)
    return __import__("pynvml")


class _StandIn(ModuleType):
    def __getattr__(self, attribute: str) -> object:
        if attribute.startswith("__"):  # the import system looks for optional ones
            raise AttributeError(attribute)
        return getattr(_real(self.__name__), attribute)


def _stand_in(name: str, **functions: object) -> None:
    module = _StandIn(name)
    vars(module).update(functions)
    sys.modules.setdefault(name, module)


def _real(name: str) -> ModuleType:
    if isinstance(sys.modules.get(name), _StandIn):
        del sys.modules[name]
    __import__(name)
    return sys.modules[name]


def _capwords(text: str, sep: str | None = None) -> str:
    return (sep or " ").join(word.capitalize() for word in text.split(sep))
