from django.db import models


class Kind(models.TextChoices):
    """What a notification is about. Each label also heads a digest of that kind."""

    REQUEST = "request", "Requests to decide"
    REQUEST_OUTCOME = "request_outcome", "Outcomes of requests"
    LOAN_ENDING = "loan_ending", "Loans about to end"
    PREEMPTION = "preemption", "Preemptions"
    IDLE_GPUS = "idle_gpus", "Idle GPUs"
    STARVATION = "starvation", "Starvation"
