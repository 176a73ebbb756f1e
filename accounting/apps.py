from django.apps import AppConfig


class AccountingConfig(AppConfig):
    name = "accounting"

    def ready(self) -> None:
        from accounting.services.record import reopen_for_budget
        from budgets.signals import budget_changed

        budget_changed.connect(reopen_for_budget)
