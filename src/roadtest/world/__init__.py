"""The world that an agent acts on: state, clock, tools and faults, and the gateway that every call passes through."""

from roadtest.host.modules import load_object
from roadtest.world.stage import Stage, load_stage

__all__ = ["Stage", "load_object", "load_stage"]
