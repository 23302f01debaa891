"""`breakpoint()` in an agent or an eval."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from evalyard.runtime import signals


@contextmanager
def around_prompts(*pauses: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Holds these for as long as pdb, or a debugger that is built on it, shows its prompt."""
    from pdb import Pdb

    interact = Pdb.interaction

    def interaction(self: Pdb, *arguments: Any, **options: Any) -> None:
        with ExitStack() as stack:
            for pause in pauses:
                stack.enter_context(pause())
            stack.callback(signals.reinstall)  # `continue` takes Ctrl-C for itself.
            interact(self, *arguments, **options)

    Pdb.interaction = interaction  # type: ignore[method-assign]
    try:
        yield
    finally:
        Pdb.interaction = interact  # type: ignore[method-assign]
