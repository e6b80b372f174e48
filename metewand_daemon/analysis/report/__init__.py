"""A run as one self-contained HTML page. Importing this loads matplotlib."""

from metewand_daemon.analysis.report.page import render_report

__all__ = ["render_report"]
