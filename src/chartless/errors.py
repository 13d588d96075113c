"""The one exception for a user's mistakes."""


class InputError(ValueError):
    """An unusable file, option or sentence. The message names the cause, and commands print it with no traceback."""


def first_line(error: BaseException) -> str:
    """Return the gist of a library's error, to quote in a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
