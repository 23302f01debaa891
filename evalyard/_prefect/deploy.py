"""A say in what `prefect deploy` deploys, for a build step."""

from collections.abc import Callable
from typing import Any

from prefect.cli.deploy import _core


def before_deploying(adjust: Callable[[dict[str, Any]], None]) -> None:
    """Lets `adjust` change the entry of `prefect.yaml` whose build steps are running.

    A step's output cannot change its name, because `--name` is taken literally. The schedules
    are the first thing that Prefect makes of the entry after the steps.
    """
    construct = _core._construct_schedules  # type: ignore[attr-defined]

    def adjusting(deployment: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        setattr(_core, construct.__name__, construct)
        adjust(deployment)
        return construct(deployment, *arguments, **options)

    setattr(_core, construct.__name__, adjusting)
