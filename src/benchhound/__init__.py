"""What a benchmark file imports. Everything not exported here is internal."""

from benchhound.node.context import Context, Unsupported, WrongAnswer
from benchhound.spec import Metric, Param, benchmark

__version__ = "0.1.0"
__all__ = ["Context", "Metric", "Param", "Unsupported", "WrongAnswer", "__version__", "benchmark"]
