"""aggrex in Flower: strategies for the message and legacy APIs, and a client mod that encodes."""

from aggrex.flower._legacy import LegacyStrategy
from aggrex.flower._mod import encode_mod
from aggrex.flower._strategy import Strategy
from aggrex.flower.secure import MaskingMod

__all__ = ["LegacyStrategy", "MaskingMod", "Strategy", "encode_mod"]
