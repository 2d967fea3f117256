"""The Python API, the command line and clusters."""

from foldline.platform.workspace import Workspace
from foldline.schemas.errors import FoldlineError
from foldline.schemas.version import VERSION

__all__ = ["FoldlineError", "Workspace", "__version__"]
__version__ = VERSION
