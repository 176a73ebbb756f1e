"""What the frame around every page needs: the menu, the chosen cluster and the age of its last report."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from common import clock

CHOSEN_CLUSTER = "cluster"  # its key in the session


class Entry(NamedTuple):
    label: str
    icon: str
    url_name: str


PERSONAL = [
    Entry("My allocations", "clock", "my-allocations"),
    Entry("My workloads", "play", "my-workloads"),
    Entry("Requests", "inbox", "requests"),
    Entry("Notifications", "bell", "notifications"),
]
OF_A_CLUSTER = [
    Entry("Usage", "chart", "usage"),
    Entry("Budget", "tree", "budget"),
    Entry("Queue", "list", "queue"),
    Entry("Hosts", "hosts", "hosts"),
    Entry("Waits", "hourglass", "waits"),
    Entry("What if", "question", "what-if"),
    Entry("History", "history", "history"),
]
FOR_ADMINS = [
    Entry("Clusters", "layers", "clusters"),
    Entry("Users", "people", "users"),
    Entry("Import", "upload", "import"),
    Entry("Email and webhook", "send", "notification-channels"),
]
FOR_SCRIPTS = [Entry("Tokens", "key", "tokens"), Entry("API", "code", "api-browser")]


@dataclass
class Link:
    label: str
    url: str
    icon: str = ""
    count: int = 0
    current: bool = False


@dataclass
class Section:
    heading: str
    links: list[Link]
    clusters: list[Link] = field(default_factory=list)


class Frame:
    """Each part is worked out when a template first asks, so a fragment of a page costs no query."""

    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        self.demo = settings.DEMO
        self.now = clock.now()

    @cached_property
    def cluster_names(self) -> list[str]:
        try:
            return list(
                apps.get_model("budgets.Cluster").objects.order_by("name").values_list("name", flat=True)
            )
        except LookupError:
            return []

    @cached_property
    def cluster(self) -> str | None:
        """The one in the address, or else the one last seen."""
        match = self.request.resolver_match
        last_seen = self.request.session.get(CHOSEN_CLUSTER)
        wishes = [match.kwargs.get("cluster") if match else None, last_seen, *self.cluster_names]
        name = next((name for name in wishes if name in self.cluster_names), None)
        if name != last_seen and len(self.cluster_names) > 1:
            self.request.session[CHOSEN_CLUSTER] = name
        return name

    @cached_property
    def sections(self) -> list[Section]:
        sections = [Section("", self._links(PERSONAL))]
        if self.cluster:
            sections.append(Section("Cluster", self._links(OF_A_CLUSTER, cluster=self.cluster)))
        if self.request.user.is_superuser:
            sections.append(Section("Admin", self._links(FOR_ADMINS)))
        sections.append(Section("Scripts", self._links(FOR_SCRIPTS)))
        return sections

    def _links(self, entries: list[Entry], **kwargs: str) -> list[Link]:
        links = []
        for entry in entries:
            try:
                url = reverse(entry.url_name, kwargs=kwargs)
            except NoReverseMatch:
                continue
            links.append(Link(entry.label, url, entry.icon, current=url == self.request.path))
        return links


def navigation(request: HttpRequest) -> dict[str, Any]:
    return {"frame": Frame(request)}
