"""How every kernel is compiled, and kept on disk."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

# Everything in fast-math but the promise that there is no NaN or infinity: those mark missing data.
FAST_MATH = {"arcp", "contract", "nsz", "reassoc"}


def kernel(function: Callable[..., Any], *, fast_math: bool = True) -> Any:
    """Compile `function` to run without the GIL, and keep the machine code on disk for each kind of CPU."""
    options: dict[str, Any] = {"fastmath": fast_math and FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # raised if neither the install nor the home folder is writable
        compiled._cache = _Cache(function)
    return compiled


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _MachineCode(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first load its whole compiler, which takes a quarter of a second. Machine code needs none."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _MachineCode:
    """A kernel's cache files, each named after all that its code depends on.

    numba's own files are numbered in an index, so workers that compile at once can be left with the code of each
    other's CPU. Its index also misses changes to a kernel that is called from another module.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder, self._module, self._name = folder, function.__module__, function.__qualname__

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())  # as numba does: this is the install's own code
        except OSError, EOFError, pickle.UnpicklingError:
            return None

    def save(self, key: Any, code: Any) -> None:
        with suppress(OSError):  # a full disk costs only the time to compile again
            draft = self._folder / f"{uuid4().hex}.part"
            draft.write_bytes(dumps(code))
            draft.replace(self._path(key))

    def _path(self, key: Any) -> Path:
        signature, processor = key[:2]
        facts = repr((signature, processor, sys.version, numba.__version__, _sources(self._module)))
        return self._folder / f"{self._module}.{self._name}.{hashlib.sha256(facts.encode()).hexdigest()[:24]}.nbc"


@cache
def _sources(module: str) -> str:
    """A digest of `module`, and of the modules of this package that it uses."""
    found, pending = {module}, [module]
    while pending:
        homes = {getattr(value, "__module__", None) for value in vars(sys.modules[pending.pop()]).values()}
        pending += (new := {home for home in homes - found if str(home).startswith("cubefactor.")})  # type: ignore[arg-type]
        found |= new  # type: ignore[arg-type]
    texts = (Path(str(sys.modules[name].__file__)).read_bytes() for name in sorted(found))
    return hashlib.sha256(b"".join(texts)).hexdigest()
