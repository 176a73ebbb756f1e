import json
import shutil
from collections import defaultdict

from tests.agents.driver import HOSTS, Driver, RecordedRun
from tests.agents.local.machine import UNIX_USERS, kill_keepers, open_folder

JOB = """
trap '' TERM
echo $FAIRHOURS_RESTARTS $FAIRHOURS_HOST >> $FAIRHOURS_WORKLOAD.starts
until [ -e $FAIRHOURS_WORKLOAD.done ]; do sleep 0.3; done
"""


def write_settings(folder, top=""):
    path = folder / "local.toml"
    users = "".join(f'{user} = "{unix_user}"\n' for user, unix_user in UNIX_USERS.items())
    path.write_text(f'claims_folder = "{folder}/claims"\n{top}\n[users]\n{users}')
    path.chmod(0o644)
    return path


class LocalDriver(Driver):
    """An agent for each host, all on this machine."""

    def __init__(self, site, folder):
        super().__init__(site, folder)
        self.work = open_folder()

    def agent_arguments(self):
        settings = write_settings(self.folder)
        return [["local", "--host", host, "--gpus", 8, "--settings", settings] for host in HOSTS]

    def submit(self, user, account, gpus, min_runtime):
        fields = {"account": account, "gpus": gpus, "min_runtime": min_runtime, "directory": str(self.work)}
        return self.site.client(user).submit(self.site.cluster, command=JOB, **fields)["id"]

    def finish(self, workload):
        (self.work / f"{workload}.done").touch()

    def runs(self, workload):
        """Those whose command really began, with the times that their keepers wrote down."""
        starts = self.work / f"{workload}.starts"
        lines = starts.read_text().splitlines() if starts.exists() else []
        assert len(lines) == len(set(lines)), f"{workload} ran twice: {lines}"
        gangs = defaultdict(list)
        for assignment, _, ending in self._parts(workload):
            if f"{assignment['spec']['restarts']} {assignment['host']}" in lines:
                gangs[assignment["spec"]["restarts"]].append((assignment, ending))
        return [
            RecordedRun(
                started=sum(assignment["started"] for assignment, _ in parts) / len(parts),
                ended=sum(end["ended"] for _, end in parts) / len(parts)
                if all(e for _, e in parts)
                else None,
                hosts={assignment["host"]: len(assignment["devices"]) for assignment, _ in parts},
            )
            for _, parts in sorted(gangs.items())
            if len(parts) == len(parts[0][0]["layout"])
        ]

    def is_stopping(self, workload):
        return any(stop and not ending for _, stop, ending in self._parts(workload))

    def knows_order(self, workloads):
        copies = [_read(self.folder / f"agent-{number}/standby.json") for number in range(len(HOSTS))]
        has_commands = all(copy and copy["workloads"].keys() == set(workloads) for copy in copies)
        return has_commands and super().knows_order(workloads)

    def clear(self):
        kill_keepers(self.folder)
        shutil.rmtree(self.work, ignore_errors=True)

    def _parts(self, workload):
        """An agent may move a run from `runs` to `ended` at any moment, so look in that order."""
        parts = {}
        for place in ("runs", "ended"):
            for path in self.folder.glob(f"agent-*/{place}/{workload}@*"):
                files = [_read(path / f"{name}.json") for name in ("assignment", "stop", "exit")]
                if files[0]:
                    parts[files[0]["host"], path.name] = files
        return parts.values()


def _read(path):
    try:
        return json.loads(path.read_text())
    except FileNotFoundError:
        return None
