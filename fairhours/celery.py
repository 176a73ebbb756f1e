"""The Celery application. Importing it makes it the one that every `shared_task` binds to."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "fairhours.settings")

app = Celery("fairhours")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
app.autodiscover_tasks()
