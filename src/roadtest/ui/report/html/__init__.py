"""HTML: the one-file report, and the environment, layout and macros from which other pages are built."""

from roadtest.ui.report.html.environment import Links, environment
from roadtest.ui.report.html.page import write_html, write_page

__all__ = ["Links", "environment", "write_html", "write_page"]
