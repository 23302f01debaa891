"""Sees each block that this process loads. It does not import Prefect, which takes a second."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_MODULE = "prefect.blocks.core"


@contextmanager
def watching_blocks(see: Callable[[Any], None]) -> Iterator[None]:
    """A project may import Prefect and load a block in its first lines, so this waits for both."""
    with ExitStack() as stack:

        def hook(module: ModuleType) -> None:
            original = vars(module.Block)["_from_block_document"]

            def seeing(cls: type, document: Any) -> Any:
                block = original.__func__(cls, document)
                see(block)
                return block

            module.Block._from_block_document = classmethod(seeing)
            stack.callback(setattr, module.Block, "_from_block_document", original)

        if _MODULE in sys.modules:
            hook(sys.modules[_MODULE])
        else:
            stack.enter_context(_AfterImport(hook))
        yield


class _AfterImport:
    """An import finder that calls a function once the module has been executed."""

    def __init__(self, hook: Callable[[ModuleType], None]) -> None:
        self._hook = hook

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *exception: object) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                self._hook(module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec
