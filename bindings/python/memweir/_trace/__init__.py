"""Reading allocation traces. Private: the command and the benchmarks use it."""

from memweir._trace.errors import TraceError
from memweir._trace.events import Event, Trace, read_trace

__all__ = ["Event", "Trace", "TraceError", "read_trace"]
