"""JSON values that attempts can read but cannot change for each other."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NoReturn


class _ReadOnly(dict[str, Any]):
    """Still a dict, so that it can be sent on as JSON."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("flags are read-only. Change a copy: dict(flags).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def read_only(values: Mapping[str, Any]) -> Mapping[str, Any]:
    return _ReadOnly(deepcopy(values) if values else values)
