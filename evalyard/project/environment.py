"""The project's `.env`."""

import os
import re
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from evalyard.model.errors import UsageError
from evalyard.runtime.secrets import is_secret_name

ENV_FILE = ".env"
# MAX_TOKENS and TOKEN_LIMIT only sound like credentials.
_QUANTITY = re.compile(r"(^|_)(MAX|MIN|NUM|LIMIT|BUDGET|COUNT|TOKENS)(_|$)", re.IGNORECASE)

_named: set[str] = set()
_set_by_file: dict[str, str] = {}


def load_env(root: Path) -> None:
    """Replaces no variable that is set, but for those that an earlier call set."""
    for name, value in _set_by_file.items():
        if os.environ.get(name) == value:
            del os.environ[name]
    _set_by_file.clear()
    _named.clear()
    if not (root / ENV_FILE).is_file():
        return
    from dotenv.main import DotEnv

    try:
        values = DotEnv(root / ENV_FILE, encoding="utf-8-sig", override=False).dict()
        _named.update(values)
        _set_by_file.update(
            {k: v for k, v in values.items() if v is not None and k not in os.environ}
        )
        os.environ.update(_set_by_file)
    except UnicodeEncodeError:
        raise UsageError(
            f"{ENV_FILE} has letters that this locale lacks. Set PYTHONUTF8=1."
        ) from None
    except ValueError:
        raise UsageError(f"{ENV_FILE} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{ENV_FILE} cannot be read: {error.strerror}.") from None


@contextmanager
def restoring_environment() -> Iterator[None]:
    """Undoes what `.env` and a project's code do to the variables and the working folder."""
    variables, named, set_by_file = dict(os.environ), set(_named), dict(_set_by_file)
    try:
        with chdir("."):
            yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables.items() - os.environ.items())
        _named.clear()
        _named.update(named)
        _set_by_file.clear()
        _set_by_file.update(set_by_file)


def is_setting(name: str) -> bool:
    """Whether the variable may steer an agent. A new credential changes no behaviour."""
    if name.startswith(("EVALYARD_", "PREFECT_")):
        return False
    return not is_secret_name(name) or bool(_QUANTITY.search(name))


def settings_in_env_file() -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in _named if is_setting(name)}
