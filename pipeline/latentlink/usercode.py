"""Finds the user's own code from a config's `file.py:function` or `module:function`."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from latentlink.errors import LatentlinkError, cause, suggestion

_modules: dict[tuple[str, bytes], ModuleType] = {}


def load_module(location: str) -> ModuleType:
    """A file runs once for each content that it has had, with its neighbours importable."""
    try:
        if not location.endswith(".py"):
            return importlib.import_module(location)
        path = Path(location)
        source = path.read_bytes()
        if (location, source) not in _modules:
            if str(path.parent) not in sys.path:
                sys.path.append(str(path.parent))
            module = ModuleType(path.stem if path.stem not in sys.modules else f"user_{path.stem}")
            module.__file__ = location
            sys.modules[module.__name__] = module
            exec(compile(source, location, "exec"), vars(module))
            _modules[location, source] = module
        return _modules[location, source]
    except Exception as error:
        raise LatentlinkError(f"Cannot import {location}: {cause(error)}") from error


def load(reference: str) -> Any:
    location, _, name = reference.rpartition(":")
    module = load_module(location)
    if not hasattr(module, name):
        raise LatentlinkError(f"{location} has no {name!r}.{suggestion(name, vars(module))}")
    return getattr(module, name)


def digest(reference: str) -> str:
    """Changes when the file that holds `reference` does, and not when the file moves."""
    location, _, name = reference.rpartition(":")
    path = Path(location if location.endswith(".py") else load_module(location).__file__ or "")
    if not path.is_file():
        raise LatentlinkError(f"{location}: no such file")
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}:{name}"


def definitions(location: str | None) -> dict[str, Any]:
    """The classes and functions of a module, by name, as Keras wants its custom objects."""
    found = vars(load_module(location)) if location else {}
    return {name: value for name, value in found.items() if callable(value)}
