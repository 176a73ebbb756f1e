"""The only changes that the agent makes. Each names the pod's uid, so it cannot hit a namesake."""

from collections.abc import Iterator
from contextlib import contextmanager

from fairhours.agents.kubernetes.api import Api, ApiRefusal, Json
from fairhours.agents.kubernetes.objects import DRAINED, GATE, HOSTNAME, Node, Pod, read_pod

GONE = (404, 409)


def ungate(api: Api, pod: Pod, node: Node | None = None) -> None:
    """Lift our gate and no other, and with a node, leave the scheduler no other choice."""
    spec: Json = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}
    if node:
        spec["nodeSelector"] = {HOSTNAME: node.labels.get(HOSTNAME, node.name)}
    with _unless_gone():
        api.patch(pod.path, {"metadata": {"uid": pod.uid}, "spec": spec})


def evict(api: Api, pod: Pod, grace_seconds: int, *, dry_run: bool = False) -> None:
    # With no grace at all the pod's record would go at once, while its containers still hold the GPUs.
    options: Json = {"gracePeriodSeconds": max(grace_seconds, 1), "preconditions": {"uid": pod.uid}}
    if dry_run:
        options["dryRun"] = ["All"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    with _unless_gone():
        api.post(f"{pod.path}/eviction", eviction | {"deleteOptions": options})


def cordon(api: Api, node: str, why: str | None) -> None:
    """With no reason, uncordon."""
    change = {"metadata": {"annotations": {DRAINED: why}}, "spec": {"unschedulable": why is not None}}
    api.patch(f"/api/v1/nodes/{node}", change)


def hand_back(api: Api) -> int:
    """Lift our gate from every pod, and return how many there were."""
    pods = (read_pod(item, False) for page in api.list("/api/v1/pods") for item in page["items"])
    gated = [pod for pod in pods if GATE in pod.gates]
    for pod in gated:
        ungate(api, pod)
    return len(gated)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except ApiRefusal as refusal:
        if refusal.status not in GONE:
            raise
