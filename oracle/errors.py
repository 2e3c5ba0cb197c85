"""The ways in which the oracle turns something down."""


class InputError(ValueError):
    """Bad input from the user. The message is one line: `CAUSE; WHAT TO DO`."""

    @property
    def cause(self) -> str:
        """For a reader who did not give that input, and so cannot follow the advice."""
        return str(self).partition(";")[0]


class ShardError(ValueError):
    """Shards that are no valid form of any tensor. The message names the rank."""


class RefusalError(ValueError):
    """A call that a backend must refuse. The message says what is wrong with it."""


class UnjudgeableError(Exception):
    """The case has no right result on this backend, and so is `unsupported`."""


class UndeclaredError(UnjudgeableError):
    """Frameworks differ on this call, and the backend has not said what it does."""

    def __init__(self, subject: str) -> None:
        super().__init__(f"the adapter declares no convention for {subject}")
        self.subject = subject


class ConventionError(UnjudgeableError):
    """The backend's conventions give a dtype that makes a later step illegal."""


class UndecidableError(Exception):
    """Rounding leaves the right result open."""


class PropertyError(Exception):
    """A random result lacks the property `name`."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name
