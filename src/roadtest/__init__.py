"""roadtest tells you whether a tool-using agent is safe to ship, and what to fix if it is not.

The public names are listed in `__init__.pyi`. Each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
