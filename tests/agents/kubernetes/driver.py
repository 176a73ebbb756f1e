from collections import Counter
from itertools import count

from tests.agents.driver import Driver, RecordedRun
from tests.agents.kubernetes.lab import job


class KubernetesDriver(Driver):
    """Each user has a namespace that is mapped to their account, and submits Jobs to it."""

    fixtures = ("kubernetes",)

    def __init__(self, site, folder, kubernetes):
        super().__init__(site, folder)
        self.kubernetes = kubernetes
        self.namespaces = {user: f"{site.cluster}-{user}" for user in self.users}
        for user, namespace in self.namespaces.items():
            kubernetes.add_namespace(namespace, site.accounts[user])
        self._numbers = count()

    def agent_arguments(self):
        return [["kubernetes"]]

    def agent_environment(self):
        return {"KUBECONFIG": self.kubernetes.agent_config}

    def submit(self, user, account, gpus, min_runtime):
        contract = {"fairhours/account": account, "fairhours/min-runtime": f"{min_runtime}s"}
        manifest = job(f"train-{next(self._numbers)}", -(-gpus // 8), min(gpus, 8), contract)
        return self.kubernetes.create(self.namespaces[user], manifest)

    def finish(self, workload):
        for container in self.containers(workload):
            if container.ended is None:
                container.exit_code = 0

    def runs(self, workload):
        """Containers that overlap in time are one run."""
        together = []
        for container in sorted(self.containers(workload), key=lambda container: container.started):
            if together and any(not other.ended or other.ended > container.started for other in together[-1]):
                together[-1].append(container)
            else:
                together.append([container])
        return [
            RecordedRun(
                run[0].started,
                max(part.ended for part in run) if all(part.ended for part in run) else None,
                dict(sum((Counter({part.node: part.gpus}) for part in run), Counter())),
            )
            for run in together
        ]

    def is_stopping(self, workload):
        return any(container.told_to_stop for container in self.containers(workload))

    def clear(self):
        self.kubernetes.clear()

    def containers(self, workload):
        namespace, _, name = workload.split(".")
        containers = list(self.kubernetes.kubelets.containers.values())
        return [one for one in containers if one.namespace == namespace and name in (one.job, one.name)]
