"""The world that an agent acts on: state, clock, tools and faults, and the gateway that every call passes through."""

from roadtest.core.modules import load_object
from roadtest.world.loading import Stage, load_stage

__all__ = ["Stage", "load_object", "load_stage"]
