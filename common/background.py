"""Runs a Celery task on a worker where there is a broker, and in a thread of this process otherwise."""

import logging
import threading
from functools import partial
from typing import Any

from celery import Task
from django.conf import settings
from django.db import connections, transaction

logger = logging.getLogger(__name__)


def run_later(task: Task, *args: Any) -> None:
    """Start the task once the current transaction has committed, so that it sees what was written."""
    transaction.on_commit(partial(_start, task, args))


def _start(task: Task, args: tuple[Any, ...]) -> None:
    if settings.REDIS_URL:
        task.delay(*args)
    elif settings.RUN_TASKS_INLINE:
        task(*args)
    else:
        threading.Thread(target=run_here, args=(task, *args), name=task.name, daemon=True).start()


def run_here(task: Task, *args: Any) -> None:
    """The body of a background thread: nothing above it would log a failure or close its connection."""
    try:
        task(*args)
    except Exception:
        logger.exception("%s failed", task.name)
    finally:
        connections.close_all()
