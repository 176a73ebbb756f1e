from django.apps import AppConfig


class ImportsConfig(AppConfig):
    name = "imports"

    def ready(self) -> None:
        from budgets import history
        from imports.services.history import ACTION, undo_history

        history.register_undo(ACTION, undo_history)
