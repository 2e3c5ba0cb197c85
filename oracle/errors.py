"""The ways in which the oracle turns something down."""


class InputError(ValueError):
    """Bad input from the user. The message is one line, with the cause and the cure."""


class ShardError(ValueError):
    """Shards that are no valid form of any tensor. The message names the rank."""


class RefusalError(ValueError):
    """A call that a backend must refuse. The message says what is wrong with it."""


class UndeclaredError(Exception):
    """Frameworks differ on this call, and the backend has not said what it does."""


class UndecidableError(Exception):
    """Rounding leaves the right result open."""


class PropertyError(Exception):
    """A random result lacks the property `name`."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name
