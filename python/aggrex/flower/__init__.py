"""aggrex in Flower: strategies for the message and legacy APIs, and a client mod that encodes."""

from aggrex.flower._legacy import LegacyStrategy
from aggrex.flower._mod import encode_mod
from aggrex.flower._strategy import Strategy

__all__ = ["LegacyStrategy", "Strategy", "encode_mod"]
