"""Fast, reproducible aggregation of federated-learning updates."""

from aggrex._errors import Error, InputError, RoundError, UsageError
from aggrex._exchange import Broadcast, ClientState, broadcast, encode, partial, receive
from aggrex._native import State
from aggrex._native import version as __version__
from aggrex._process import Process, aggregate
from aggrex._result import Result
from aggrex._round import Round
from aggrex.secure import MaskedClient, MaskedRound

__all__ = [
    "Broadcast",
    "ClientState",
    "Error",
    "InputError",
    "MaskedClient",
    "MaskedRound",
    "Process",
    "Result",
    "Round",
    "RoundError",
    "State",
    "UsageError",
    "__version__",
    "aggregate",
    "broadcast",
    "encode",
    "partial",
    "receive",
]
