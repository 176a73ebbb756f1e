from django.urls import path

from accounting.api import refunds as refunds_api
from accounting.api import usage as usage_api
from accounting.pages import allocations, refunds, runs, usage

pages = [
    path("me/allocations/", allocations.my_allocations, name="my-allocations"),
    path("clusters/<str:cluster>/usage/", usage.usage, name="usage"),
    path("clusters/<str:cluster>/usage/runs/", runs.runs, name="runs"),
    path("clusters/<str:cluster>/usage/<int:node>/", usage.usage, name="node-usage"),
    path("clusters/<str:cluster>/usage/<int:node>/runs/", runs.runs, name="node-runs"),
    path("clusters/<str:cluster>/usage/<int:node>/recent/", usage.recent_use, name="node-recent-use"),
    path("clusters/<str:cluster>/runs/<int:run>/refund/", refunds.ask_for_refund, name="ask-for-refund"),
    path("refunds/", refunds.refund_list, name="refunds"),
    path("refunds/<int:refund>/", refunds.refund, name="refund"),
    path("refunds/<int:refund>/withdraw/", refunds.withdraw_refund, name="withdraw-refund"),
]

api = [
    path("me/allocations/", usage_api.MyAllocationsView.as_view(), name="my-allocations"),
    path("clusters/<str:cluster>/usage/", usage_api.UsageView.as_view(), name="usage"),
    path("clusters/<str:cluster>/usage/series/", usage_api.UsageSeriesView.as_view(), name="usage-series"),
    path("clusters/<str:cluster>/usage/recent/", usage_api.RecentUseView.as_view(), name="node-recent-use"),
    path("clusters/<str:cluster>/runs/", usage_api.RunsView.as_view(), name="runs"),
    path("refunds/", refunds_api.RefundsView.as_view(), name="refunds"),
    path("refunds/<int:refund>/", refunds_api.RefundView.as_view(), name="refund"),
    path("refunds/<int:refund>/grant/", refunds_api.GrantRefundView.as_view(), name="grant-refund"),
    path("refunds/<int:refund>/decline/", refunds_api.DeclineRefundView.as_view(), name="decline-refund"),
    path("refunds/<int:refund>/withdraw/", refunds_api.WithdrawRefundView.as_view(), name="withdraw-refund"),
]
