"""Posts a run's summary to chat webhooks."""

from msgspec.structs import replace

from roadtest.analysis import Report
from roadtest.world.suite_loading import Suite


def notify(suite: Suite, report: Report) -> Report:
    """Sends the suite's chat notifications, and adds a warning to the report for each that fails."""
    if not suite.spec.notify or report.run.selection.shard:
        return report
    from roadtest.ui.report.notify.send import send_notifications

    return replace(report, warnings=[*report.warnings, *send_notifications(suite, report)])
