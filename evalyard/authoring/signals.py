"""The exceptions that end a test."""


class StopTest(BaseException):
    """A failed `require` or a skip, already recorded. `except Exception` cannot swallow it."""


class AdapterFailure(Exception):
    """A send raised or returned a malformed turn. `__cause__` is what went wrong."""


class MalformedTurn(Exception):
    """An adapter's reply breaks the contract, which a retry will not mend."""


class TurnFailed(Exception):
    """`expect_ok` met a `failed` turn."""
