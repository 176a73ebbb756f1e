from django.urls import path

from notifications import api as rest
from notifications import pages as views

pages = [
    path("notifications/", views.inbox, name="notifications"),
    path("notifications/read/", views.mark_read, name="notifications-read"),
    path("notifications/settings/", views.choices, name="notification-settings"),
    path("notification-channels/", views.channel_settings, name="notification-channels"),
    path("notification-channels/webhook/remove/", views.remove_webhook, name="remove-webhook"),
    path("notification-channels/test/", views.send_test, name="notification-test"),
]
api = [
    path("me/notifications/", rest.Notifications.as_view(), name="notifications"),
    path("me/notifications/read/", rest.MarkRead.as_view(), name="notifications-read"),
    path("me/notification-settings/", rest.NotificationSettings.as_view(), name="notification-settings"),
    path("notification-channels/", rest.Channels.as_view(), name="notification-channels"),
    path("notification-channels/webhook/", rest.WebhookSetting.as_view(), name="webhook"),
    path("notification-channels/test/", rest.ChannelTest.as_view(), name="notification-test"),
]
