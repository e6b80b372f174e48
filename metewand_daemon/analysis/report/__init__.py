"""A run as one self-contained HTML page, or as one figure. Importing this loads matplotlib."""

from metewand_daemon.analysis.report.figure import render_figure
from metewand_daemon.analysis.report.page import render_report

__all__ = ["render_figure", "render_report"]
