from django.apps import AppConfig


class SchedulerConfig(AppConfig):
    name = "scheduler"

    def ready(self) -> None:
        from budgets.signals import budget_changed, cluster_changed
        from scheduler.tick.requests import request_tick

        budget_changed.connect(request_tick)
        cluster_changed.connect(request_tick)
