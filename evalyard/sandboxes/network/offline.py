"""A backend with its network taken away, for an eval whose answer is on the internet."""

from evalyard.model.errors import UsageError
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.protocol import Backend


def offline(backend: Backend) -> Backend:
    """The same backend with `network=False`. Hosts that it was allowed by name stay allowed."""
    network = backend.network
    if not network:
        return backend
    if not isinstance(backend, Options) or not getattr(backend, "isolated", True):
        raise UsageError(
            f"A repository's task is done with no network, and this {backend.name} sandbox cannot "
            "be cut off from it. Use another, or pass network=True to load_repo_tasks."
        )
    changes: dict[str, object] = {"network": False}
    if isinstance(network, str) and getattr(backend, "build_network", "") is None:
        changes["build_network"] = network
    return backend.model_copy(update=changes)
