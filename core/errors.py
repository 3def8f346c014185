"""The failures that a user is told about in one message, with no traceback."""


class InputError(Exception):
    """Something the user gave cannot be used. The command line exits with 2."""


class RunError(Exception):
    """The job could not be done although its input was right. The command line exits with 1."""


class UnreadableImage(InputError):
    """One image cannot be read. Whoever reads many catches this, lists the image with its `cause` and goes on."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause
