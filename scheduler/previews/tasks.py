"""Where a Celery worker looks for this app's task."""

from scheduler.previews.services import run_replay

__all__ = ["run_replay"]
