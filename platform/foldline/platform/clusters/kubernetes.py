"""A cluster on Kubernetes, as resources of the Dask operator.

The operator's own scaling, and ``KubeCluster``, need a scheduler with an open HTTP port. Each worker group is therefore
a ``DaskWorkerGroup`` of one pod, which foldline creates and deletes.
"""

import asyncio
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from dask.utils import parse_bytes
from distributed import Client

from foldline.platform.clusters.batch_systems import JobStatus
from foldline.platform.clusters.node import NODE_MODULE, load_security
from foldline.schemas.clusters import KubernetesProfile
from foldline.schemas.errors import ClusterError

try:
    import kr8s
    from kr8s.objects import Pod, Secret, Service, new_class
except ImportError as error:
    raise ClusterError("Kubernetes needs kr8s; install foldline's extra 'kubernetes'") from error

API_VERSION = "kubernetes.dask.org/v1"
SCHEDULER_PORT = 8786
CREDENTIALS_PATH = "/run/foldline/credentials.pem"
GPU_RESOURCE_NAME = "nvidia.com/gpu"
FAILED_START_REASONS = ("CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")

Manifest = dict[str, Any]
Result = TypeVar("Result")
DaskCluster: Any = new_class("DaskCluster", API_VERSION, asyncio=False)
DaskWorkerGroup: Any = new_class("DaskWorkerGroup", API_VERSION, asyncio=False)


def start_kubernetes_scheduler(
    profile: KubernetesProfile, credentials: Path, stack: ExitStack
) -> tuple[Client, "KubernetesLauncher"]:
    """Create a ``DaskCluster`` without workers, and wait for its scheduler.

    Parameters
    ----------
    profile
        The image, namespace and volumes.
    credentials
        The cluster's PEM file, which becomes a Secret.
    stack
        Closes the client and deletes the resources.

    Returns
    -------
    A client of the scheduler, and the launcher of its workers.
    """
    name = f"foldline-{uuid.uuid4().hex[:8]}"
    deadline = time.monotonic() + profile.timeout

    def retry_until_timeout(attempt: Callable[[], Result], failure: str) -> Result:
        while True:
            with suppress(kr8s.NotFoundError, OSError):
                return attempt()
            if time.monotonic() > deadline:
                raise ClusterError(f"after {profile.timeout:g} s, the DaskCluster {name} has {failure}")
            time.sleep(0.5)

    with _translate_api_errors():
        # kr8s caches its client by its arguments, so it would miss a change of KUBECONFIG.
        api = kr8s.api(kubeconfig=os.environ.get("KUBECONFIG"), namespace=profile.namespace)
        cluster = _create_resource(DaskCluster, _build_cluster_manifest(profile, name), api)
        stack.callback(_delete_resource, cluster)  # Kubernetes deletes the resources that it owns
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": _build_metadata(name, cluster.raw),
            "stringData": {"credentials.pem": credentials.read_text()},
        }
        _create_resource(Secret, secret, api)

        service = Service({"metadata": {"name": f"{name}-scheduler"}}, namespace=api.namespace, api=api)
        retry_until_timeout(service.refresh, "no scheduler; is the Dask operator installed?")
        internal_address = f"tls://{service.spec.clusterIP}:{service.spec.ports[0].port}"
        client_address = internal_address
        if "KUBERNETES_SERVICE_HOST" not in os.environ:  # this process runs outside Kubernetes
            retry_until_timeout(lambda: _require_ready_pod(service), "no ready scheduler; check its image and volumes")
            local_port = stack.enter_context(service.portforward(SCHEDULER_PORT, local_port="auto"))
            client_address = f"tls://127.0.0.1:{local_port}"
    client = retry_until_timeout(
        lambda: Client(client_address, security=load_security(credentials), timeout=10, set_as_default=False),
        "a scheduler that does not respond; check its image and volumes",
    )
    return stack.enter_context(client), KubernetesLauncher(profile, cluster, internal_address)


class KubernetesLauncher:
    """Starts each worker group as a ``DaskWorkerGroup`` that the ``DaskCluster`` owns."""

    poll_interval_seconds = 5.0

    def __init__(self, profile: KubernetesProfile, cluster: Any, scheduler_address: str) -> None:
        self.profile = profile
        self.cluster = cluster
        self.scheduler_address = scheduler_address
        self.worker_count = profile.cores
        self.gpu_count = profile.gpus

    async def start_group(self, name: str) -> Any:
        cluster_name = self.cluster.name
        arguments = [self.scheduler_address, "--name", name, "--processes", str(self.worker_count)]
        arguments += ["--gpus", str(self.gpu_count)]
        pod = _build_pod_spec(self.profile, cluster_name, arguments, self.worker_count, self.gpu_count)
        manifest = {
            "apiVersion": API_VERSION,
            "kind": "DaskWorkerGroup",
            "metadata": _build_metadata(f"{cluster_name}-{name}", self.cluster.raw),
            "spec": {"cluster": cluster_name, "worker": {"replicas": 1, "spec": pod}},
        }
        with _translate_api_errors():
            return await asyncio.to_thread(_create_resource, DaskWorkerGroup, manifest, self.cluster.api)

    async def get_status(self, handle: Any) -> JobStatus:
        selector = {"dask.org/workergroup-name": handle.name}
        try:
            with _translate_api_errors():
                pods = await asyncio.to_thread(lambda: list(handle.api.get(Pod, label_selector=selector)))
        except ClusterError:
            return JobStatus(has_ended=None)
        for pod in pods:
            pod_status = pod.raw.get("status", {})
            for container in pod_status.get("containerStatuses", []):
                wait_state = container["state"].get("waiting", {})
                if wait_state.get("reason") in FAILED_START_REASONS:
                    return JobStatus(has_ended=True, reason=f"{wait_state['reason']}: {wait_state.get('message')}")
            for condition in pod_status.get("conditions", []):
                if condition.get("reason") == "Unschedulable":  # a node autoscaler may still resolve this
                    return JobStatus(reason=f"Unschedulable: {condition.get('message')}")
        return JobStatus()

    async def stop_group(self, handle: Any) -> None:
        await asyncio.to_thread(_delete_resource, handle)


def _build_cluster_manifest(profile: KubernetesProfile, name: str) -> Manifest:
    scheduler = _build_pod_spec(profile, name, ["0.0.0.0", "--port", str(SCHEDULER_PORT)], core_count=1, gpu_count=0)
    scheduler["containers"][0] |= {
        "ports": [{"name": "tcp-comm", "containerPort": SCHEDULER_PORT, "protocol": "TCP"}],
        "readinessProbe": {"tcpSocket": {"port": "tcp-comm"}},  # the operator's schema rejects a number here
    }
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": SCHEDULER_PORT}],
    }
    # If this process runs in a pod that exposes its identity, the cluster is deleted with that pod.
    driver_pod = {key: os.environ.get(f"FOLDLINE_POD_{key.upper()}") for key in ("name", "uid")}
    owner = {"apiVersion": "v1", "kind": "Pod", "metadata": driver_pod} if all(driver_pod.values()) else None
    spec = {"scheduler": {"spec": scheduler, "service": service}, "worker": {"replicas": 0, "spec": scheduler}}
    return {"apiVersion": API_VERSION, "kind": "DaskCluster", "metadata": _build_metadata(name, owner), "spec": spec}


def _build_metadata(name: str, owner: Manifest | None) -> Manifest:
    metadata: Manifest = {"name": name, "labels": {"app.kubernetes.io/managed-by": "foldline"}}
    if owner:
        identity = {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}]
    return metadata


def _build_pod_spec(
    profile: KubernetesProfile, secret_name: str, arguments: list[str], core_count: int, gpu_count: int
) -> Manifest:
    volumes: Manifest = {os.path.dirname(CREDENTIALS_PATH): {"secret": {"secretName": secret_name}}}
    volumes |= {path: {"persistentVolumeClaim": {"claimName": claim}} for path, claim in profile.volumes.items()}
    resources = {"cpu": str(core_count), "memory": str(parse_bytes(profile.memory))}
    if gpu_count:
        resources[GPU_RESOURCE_NAME] = str(gpu_count)
    container = {
        "name": "foldline",
        "image": profile.image,
        "command": ["python", "-m", NODE_MODULE, *arguments, "--credentials", CREDENTIALS_PATH],
        "envFrom": [{"secretRef": {"name": profile.env_secret}}] if profile.env_secret else [],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": f"volume-{index}", "mountPath": path} for index, path in enumerate(volumes)],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod: Manifest = {
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": f"volume-{index}", **source} for index, source in enumerate(volumes.values())],
    }
    if gpu_count:  # GPU nodes are usually tainted
        pod["tolerations"] = [{"key": GPU_RESOURCE_NAME, "operator": "Exists", "effect": "NoSchedule"}]
    return pod


def _create_resource(resource_class: Any, manifest: Manifest, api: Any) -> Any:
    resource = resource_class(manifest, namespace=api.namespace, api=api)
    resource.create()
    return resource


def _delete_resource(resource: Any) -> None:
    with _translate_api_errors(), suppress(kr8s.NotFoundError):
        resource.delete()


def _require_ready_pod(service: Any) -> None:
    if not service.ready_pods():
        raise ConnectionError


@contextmanager
def _translate_api_errors() -> Iterator[None]:
    try:
        yield
    except ClusterError:
        raise
    except Exception as error:  # kr8s, its HTTP client and its kubeconfig parser share no base class
        raise ClusterError(
            f"a request to Kubernetes failed ({error or type(error).__name__}); check your kubeconfig and "
            "permissions, and that the Dask operator is installed"
        ) from error
