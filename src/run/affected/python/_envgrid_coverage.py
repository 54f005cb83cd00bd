"""Records the lines that coverage.py measures in each test, and adds those of reused tests.

Its public interface for this, `switch_context`, writes to the database after every test and changes
the reports. This module reads the collector's data instead.
"""

import sys
from typing import Any, Dict, Iterable, Optional, Set

import _envgrid_inputs as inputs


def find_measurement() -> Optional[Any]:
    coverage = getattr(sys.modules.get("coverage"), "Coverage", None)
    # Before version 5, coverage.py has no `current`.
    collectors = getattr(
        getattr(sys.modules.get("coverage.collector"), "Collector", None), "_collectors", ()
    )
    return getattr(coverage, "current", object)() if collectors else None


class CoveredLines:
    def __init__(self, measurement: Any, has_contexts: bool) -> None:
        self.collector: Any = getattr(measurement, "_collector", None)
        self.data: Any = getattr(self.collector, "data", None)
        self.totals: Dict[str, Set[Any]] = {}
        if type(self.data) is not dict or any(type(one) is not set for one in self.data.values()):
            inputs.mark_untraced("this version of coverage.py is too old", inputs.shared)
            self.data = {}
        elif has_contexts or measurement.get_option("run:dynamic_context"):
            inputs.mark_untraced("coverage.py records contexts", inputs.shared)
            self.data = {}
        self.is_monitor = "SysMonitor" in repr(self.collector)

    def move_to(self, scope: inputs.Scope) -> None:
        """Makes the lines that were measured since the last call inputs of `scope`."""
        for path, lines in list(self.data.items()):
            if not lines:
                continue
            if type(lines) is not set or path in self.collector.file_tracers:
                inputs.mark_untraced("coverage.py measures it in an unknown way", scope)
                continue
            measured = frozenset(lines)
            lines -= measured
            self.totals.setdefault(path, set()).update(measured)
            if scope is not inputs.shared:
                scope.inputs.add(inputs.get_index("lines", (path, measured)))
        if self.is_monitor:
            # This core of coverage.py disables each line after its first event.
            getattr(sys, "monitoring").restart_events()  # noqa: B009

    def add(self, path: str, lines: Iterable[Any]) -> None:
        # JSON has turned each arc into a list.
        self.totals.setdefault(path, set()).update(
            tuple(line) if isinstance(line, list) else line for line in lines
        )

    def restore(self) -> None:
        """Gives all lines back to coverage.py."""
        for path, lines in self.totals.items():
            self.data.setdefault(path, set()).update(lines)
