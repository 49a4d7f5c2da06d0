"""Posts a run's summary to chat webhooks."""

from roadtest.ui.report.notify.send import send_notifications

__all__ = ["send_notifications"]
