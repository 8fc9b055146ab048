"""The exceptions that aggrex raises."""


class Error(Exception):
    """The base of the others."""


class InputError(Error, ValueError):
    """A client, a model or a message is at fault. The text names it, the tensor and the cause."""


class UsageError(Error, ValueError):
    """The spec or the options are at fault."""


class RoundError(Error, RuntimeError):
    """The round cannot give a result, and no one client is to blame."""
