"""The REST views of budgets, with their serializers."""
