"""Usage: prepare_traces.py OUTPUT FOLDER... Reads the traces once, for every allocator."""

import pickle
import sys
from pathlib import Path

from runner import emit

from memweir._trace import TraceError, read_trace


def main(output: Path, folders: list[Path]) -> None:
    traces = {}
    seen = set()
    for path in (path for folder in folders for path in sorted(folder.rglob("*"))):
        if not path.name.lower().endswith((".csv", ".csv.gz")):
            continue
        try:
            trace = read_trace(path)
        except (TraceError, OSError) as error:
            emit({"unreadable": str(error)})
            continue
        events = tuple(tuple(event) for event in trace.events if event.size > 0)
        if not events or events in seen:
            continue
        seen.add(events)
        name = path.name[: path.name.lower().rindex(".csv")]
        traces[str(path) if name in traces else name] = (trace.peak_live_bytes(), events)
    output.write_bytes(pickle.dumps(traces))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(folder) for folder in sys.argv[2:]])
