from django.urls import path

from scheduler.previews.api import ReplaysView, ReplayView
from scheduler.previews.pages import show, start

pages = [
    path("clusters/<str:cluster>/previews/", start, name="preview-start"),
    path("clusters/<str:cluster>/previews/<int:replay>/", show, name="preview-replay"),
]

api = [
    path("clusters/<str:cluster>/previews/", ReplaysView.as_view(), name="preview-start"),
    path("clusters/<str:cluster>/previews/<int:replay>/", ReplayView.as_view(), name="preview-replay"),
]
