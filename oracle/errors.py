"""The two ways in which the oracle turns something down."""


class InputError(ValueError):
    """Bad input from the user. The message is one line, with the cause and the cure."""


class ShardError(ValueError):
    """Shards that are no valid form of any tensor. The message names the rank."""
