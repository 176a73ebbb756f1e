"""Pages of results, each one file that opens with no network."""

from scheduler.simulation.report.comparison import write_comparison
from scheduler.simulation.report.single import write_report

__all__ = ["write_comparison", "write_report"]
