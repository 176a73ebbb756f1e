"""What the scenarios need from a lab of one backend: four hosts, n1 to n4, of eight GPUs each."""

import json
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

from tests.support.needs import ROOT

HOSTS = ("n1", "n2", "n3", "n4")
RELEASE_AFTER = 4


@dataclass
class RecordedRun:
    """A run as the backend itself remembers it, in epoch seconds. A gang's run is one of these."""

    started: float
    ended: float | None
    hosts: dict[str, int]


class Driver(ABC):
    """One test's use of a lab. `site` has `url`, `cluster`, `backend_token` and `client(user)`."""

    users = ("ana", "ben")  # the first has the account language/<user>, the second vision/<user>
    fixtures = ()  # the names of pytest fixtures that follow `folder` as arguments

    def __init__(self, site, folder):
        self.site, self.folder = site, folder
        self.agents = []

    @abstractmethod
    def agent_arguments(self):
        """For each agent process, what follows `fairhours agent`, but for the options that all share."""

    @abstractmethod
    def submit(self, user, account, gpus, min_runtime):
        """Queue a resumable workload that runs until `finish`, and return its id in Fairhours.

        It outlives the warning that it will be stopped, so that the grace period is used up.
        `account` is a full path. Raises `fairhours.client.Refused` if the service refuses it.
        """

    @abstractmethod
    def finish(self, workload):
        """Make a running workload end well."""

    @abstractmethod
    def runs(self, workload):
        """Its `RecordedRun`s, oldest first, found without asking the service."""

    @abstractmethod
    def is_stopping(self, workload):
        """Whether its current run has been told to stop."""

    @abstractmethod
    def clear(self):
        """End every workload and put every host back in service. The agents have been killed."""

    def agent_environment(self):
        return {}

    def start_agents(self):
        environment = {"FAIRHOURS_URL": self.site.url, "FAIRHOURS_TOKEN": self.site.backend_token}
        for number, arguments in enumerate(self.agent_arguments()):
            shared = ["--cluster", self.site.cluster, "--state", self.folder / f"agent-{number}"]
            shared += ["--interval", "1", "--release-after", RELEASE_AFTER]
            with (self.folder / f"agent-{number}.log").open("a") as log:
                agent = subprocess.Popen(
                    [sys.executable, "-m", "fairhours", "agent", *map(str, [*arguments, *shared])],
                    cwd=ROOT,
                    env=os.environ | environment | self.agent_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            self.agents.append(agent)

    def kill_agents(self):
        while self.agents:
            agent = self.agents.pop()
            agent.kill()
            agent.wait()

    def agent_logs(self):
        return "".join(log.read_text() for log in sorted(self.folder.glob("agent-*.log")))

    def is_running(self, workload):
        return any(run.ended is None for run in self.runs(workload))

    def knows_order(self, workloads):
        """Whether every agent has saved this as the order of the queue."""
        saved = [self.folder / f"agent-{number}/ordering.json" for number in range(len(self.agents))]
        return all(
            path.exists()
            and [entry["id"] for entry in json.loads(path.read_text())["workloads"]] == workloads
            for path in saved
        )
