from celery import shared_task

from budgets.services.loans import warn_of_ending_loans


@shared_task
def keep_house() -> None:
    warn_of_ending_loans()
