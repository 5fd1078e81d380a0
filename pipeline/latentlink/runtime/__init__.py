"""Drives one device's exported LiteRT models, without TensorFlow."""

from latentlink.runtime.device import Device

__all__ = ["Device"]
