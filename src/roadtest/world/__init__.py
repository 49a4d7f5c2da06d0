"""The world that an agent acts on: state, clock, tools and faults, and the gateway that every call passes through."""

from roadtest.core.modules import load_object
from roadtest.world.loading import LoadedWorld, load_world

__all__ = ["LoadedWorld", "load_object", "load_world"]
