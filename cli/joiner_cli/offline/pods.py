"""The pods that are in the files, and those that the workloads in them would create."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count, islice

from joiner.api.base import Condition, KubeObject, ObjectMeta, OwnerReference, digest
from joiner.api.k8s.pod import Pod, PodSpec, PodStatus, Volume, VolumeClaimReference
from joiner.api.k8s.storage import PersistentVolumeClaim
from joiner.files.manifests import Manifest
from joiner_cli.console import Failure
from joiner_cli.offline.admission import Admission
from joiner_cli.offline.inventory import Inventory
from joiner_cli.offline.kinds import CronJob, HorizontalPodAutoscaler, Workload
from joiner_cli.offline.sharing import SharedParts

MOST_PODS = 200_000
# StatefulSets come first because only their pods' names are real, and so must not give way.
_KINDS = ("StatefulSet", "Deployment", "ReplicaSet", "ReplicationController", "Job")
_REVISION_LABELS = {"Deployment": "pod-template-hash", "StatefulSet": "controller-revision-hash"}
_JOB_LABELS = ("job-name", "batch.kubernetes.io/job-name")
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"

# Kind, namespace and name.
_Key = tuple[str, str, str]


@dataclass
class Population:
    """Each pod is running on its node, or has been found unschedulable, unless its manifest says otherwise."""

    now: datetime
    pods: dict[str, Pod] = field(default_factory=dict)
    # Those that StatefulSets and ephemeral volumes would create.
    volume_claims: list[PersistentVolumeClaim] = field(default_factory=list)

    def status(self, spec: PodSpec) -> PodStatus:
        if spec.node_name:
            return PodStatus(phase="Running", conditions=(Condition(type="Ready", status="True"),))
        reason = "SchedulingGated" if spec.scheduling_gates else "Unschedulable"
        waiting = Condition(type="PodScheduled", status="False", reason=reason, last_transition_time=self.now)
        return PodStatus(conditions=(waiting,))

    def add(self, metadata: ObjectMeta, name: str, spec: PodSpec, status: PodStatus) -> None:
        key = f"{metadata.namespace}/{name}"
        if metadata.name != name or not metadata.uid:
            metadata = metadata.model_copy(update={"name": name, "uid": metadata.uid or key})
        self.pods[key] = Pod(metadata=metadata, spec=spec, status=status)
        for volume in spec.volumes:
            if volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
                own = template.metadata.model_copy(
                    update={"name": f"{name}-{volume.name}", "namespace": metadata.namespace}
                )
                self.volume_claims.append(PersistentVolumeClaim(metadata=own, spec=template.spec))

    def free_names(self, obj: KubeObject, start: int = 0) -> Iterator[str]:
        return (f"{obj.name}-{index}" for index in count(start) if f"{obj.key}-{index}" not in self.pods)


def populate(inventory: Inventory, admission: Admission, now: datetime) -> Population:
    population = Population(now)
    _add_written(population, inventory, admission)
    workloads = [*inventory.pairs(Workload, *_KINDS), *_next_runs(inventory)]
    known = {_key(manifest.kind, each): each for manifest, each in workloads}
    running: dict[_Key, list[Pod]] = defaultdict(list)
    for pod in population.pods.values():
        if not pod.finished and not pod.deleting and (owner := _owner(pod, known)):
            running[owner].append(pod)
    min_values = {
        (each.spec.scale_target_ref.kind, each.namespace, each.spec.scale_target_ref.name): each.spec.min_replicas
        for each in inventory.objects(HorizontalPodAutoscaler)
    }
    for manifest, workload in workloads:
        key = _key(manifest.kind, workload)
        path = "spec.jobTemplate.spec" if manifest.kind == "CronJob" else "spec"
        spec = admission.admit(manifest, f"{path}.template.spec", workload.spec.template.spec)
        if workload.deleting or (manifest.kind == "ReplicaSet" and _owner(workload, known)):
            continue
        missing = max(_wanted(manifest.kind, workload, min_values.get(key, 1)) - len(running[key]), 0)
        if len(population.pods) + missing > MOST_PODS:
            raise Failure(manifest.about(f"{path}.replicas", f"takes the plan past its limit of {MOST_PODS:,} pods"))
        _create(population, manifest, workload, spec, missing, running[key])
    return population


def _add_written(population: Population, inventory: Inventory, admission: Admission) -> None:
    parts, unnamed = SharedParts(), []
    for manifest, pod in inventory.pairs(Pod):
        spec = admission.admit(manifest, "spec", parts.share(pod).spec)
        status = pod.status if pod.finished or (spec.node_name and pod.status.conditions) else population.status(spec)
        if manifest.get("metadata", "name"):
            population.add(pod.metadata, pod.name, spec, status)
        else:
            unnamed.append((pod, spec, status))
    for pod, spec, status in unnamed:
        population.add(pod.metadata, next(population.free_names(pod)), spec, status)


def _key(kind: str, obj: KubeObject) -> _Key:
    return kind, obj.namespace, obj.name


def _next_runs(inventory: Inventory) -> Iterator[tuple[Manifest, Workload]]:
    """One run of each CronJob that has none under way."""
    jobs = (job for _, job in inventory.pairs(Workload, "Job") if _wanted("Job", job, 0))
    busy = {(owner.kind, job.namespace, owner.name) for job in jobs for owner in job.metadata.owner_references}
    for manifest, cron in inventory.pairs(CronJob):
        if not cron.spec.suspend and _key("CronJob", cron) not in busy:
            yield manifest, Workload(metadata=cron.metadata, spec=cron.spec.job_template.spec)


def _owner(obj: KubeObject, known: dict[_Key, Workload]) -> _Key | None:
    """The workload in the files that answers for the object. A Deployment does for the pods of its ReplicaSets."""
    for owner in obj.metadata.owner_references:
        key = owner.kind, obj.namespace, owner.name
        if owner.kind == "ReplicaSet":
            if key in known:
                parents = [(each.kind, obj.namespace, each.name) for each in known[key].metadata.owner_references]
            else:
                parents = [("Deployment", obj.namespace, owner.name.rpartition("-")[0])]
            key = next((each for each in parents if each in known), key)
        if key in known:
            return key
    return None


def _wanted(kind: str, workload: Workload, unset: int) -> int:
    spec, status = workload.spec, workload.status
    if kind not in ("Job", "CronJob"):
        return unset if spec.replicas is None else spec.replicas
    if spec.suspend or status.is_true("Complete") or status.is_true("Failed"):
        return 0
    if spec.completions is None:
        return 0 if status.succeeded else spec.parallelism
    return max(min(spec.parallelism, spec.completions - status.succeeded), 0)


def _create(
    population: Population, manifest: Manifest, workload: Workload, spec: PodSpec, missing: int, running: list[Pod]
) -> None:
    template, labels = workload.spec.template.metadata, {}
    if revision := _REVISION_LABELS.get(manifest.kind):
        fresh = digest([json.dumps(manifest.get("spec", "template"), sort_keys=True)])[:10]
        labels[revision] = running[0].labels.get(revision, fresh) if running else fresh
    elif manifest.kind in ("Job", "CronJob"):
        uid = workload.metadata.uid or digest([f"{manifest.kind}/{workload.key}"])
        labels = dict.fromkeys(_JOB_LABELS, workload.name) | dict.fromkeys(_JOB_UID_LABELS, uid)
    kind = "Job" if manifest.kind == "CronJob" else manifest.kind
    owner = OwnerReference(api_version=manifest.api_version, kind=kind, name=workload.name, controller=True)
    metadata = ObjectMeta(
        namespace=workload.namespace,
        labels=labels | template.labels,
        annotations=template.annotations,
        owner_references=(owner,),
    )
    status = population.status(spec)
    taken = {pod.labels.get(_JOB_INDEX) for pod in running}
    indexes = (each for each in map(str, count()) if each not in taken)
    for name in islice(population.free_names(workload, workload.spec.ordinals.start), missing):
        own = _with_claims(population, workload, name, spec) if workload.spec.volume_claim_templates else spec
        identity = {}
        if kind == "StatefulSet":
            identity = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": name.split("-")[-1]}
        elif workload.spec.completion_mode == "Indexed":
            identity = {_JOB_INDEX: next(indexes)}
        labelled = metadata.model_copy(update={"labels": metadata.labels | identity}) if identity else metadata
        population.add(labelled, name, own, status)


def _with_claims(population: Population, workload: Workload, pod: str, spec: PodSpec) -> PodSpec:
    volumes = {each.name: each for each in spec.volumes}
    for template in workload.spec.volume_claim_templates:
        name = f"{template.name}-{pod}"
        metadata = template.metadata.model_copy(update={"name": name, "namespace": workload.namespace})
        population.volume_claims.append(PersistentVolumeClaim(metadata=metadata, spec=template.spec))
        volumes[template.name] = Volume(
            name=template.name, persistent_volume_claim=VolumeClaimReference(claim_name=name)
        )
    return spec.model_copy(update={"volumes": tuple(volumes.values())})
