"""Every public name, once."""

GROUP = "nodelife.dev"
API_VERSION = f"{GROUP}/v1alpha1"
FIELD_MANAGER = "nodelife"
CLI_FIELD_MANAGER = "nodelife-cli"
NAMESPACE = "nodelife"
FLEET_NAME = "cluster"
LEASE_NAMESPACE = "kube-system"
LEASE_NAME = "nodelife"
ADMISSION_POLICY = "nodelife"  # and its binding

# Requests on a Node.
DRAIN_PREFIX = f"drain.{GROUP}/"
CORDON_PREFIX = f"cordon.{GROUP}/"
TERMINATE = f"{GROUP}/terminate"
NEEDS_UPDATE = "kops.k8s.io/needs-update"
PRESERVE = "node.machine.sapcloud.io/preserve"
PRESERVED_BY = f"{GROUP}/preserved-by"
CHANGED_BY = f"{GROUP}/changed-by"  # also on a NodeGroup or the Fleet, and only for a moment
PRE_DRAIN_HOOK = f"pre-drain.hook.{GROUP}/"
PRE_ACTION_HOOK = f"pre-action.hook.{GROUP}/"
POST_ACTION_HOOK = f"post-action.hook.{GROUP}/"

# What we keep on a Node.
MARKS = f"{GROUP}/marks"
PROGRESS = f"{GROUP}/progress"
PRESERVED_UNTIL = f"{GROUP}/preserved-until"
UPDATED_AT = f"{GROUP}/updated-at"
DECLINED_AT = f"{GROUP}/declined-at"
SKIPPED = f"{GROUP}/skipped"
WAITING = f"{GROUP}/waiting"
FAILING = f"{GROUP}/failing"
FAILED = f"{GROUP}/failed"
CONTROL_PLANE_PEERS = f"{GROUP}/control-plane-peers"
MACHINE_SHIELD = f"{GROUP}/machine-shield"
LAST_JOB = f"{GROUP}/last-job"
LAST_RESET = f"{GROUP}/last-reset"
TRIGGERS = f"{GROUP}/triggers"
REMEDIES = f"{GROUP}/remedies"
REBOOT_CHECK = f"{GROUP}/reboot-check"  # also the label of the pods that do it
FINALIZER = f"{GROUP}/drain"
UPDATE_TAINT = f"{GROUP}/scheduled-for-update"

# On a pod whose replacement is started first: the label keeps its hash, and the annotation the rest.
DETACHED = f"{GROUP}/detached"

# Requests on a NodeGroup or the Fleet.
PAUSED = f"{GROUP}/paused"
ABORTED = f"{GROUP}/aborted"
ROLL = f"{GROUP}/roll"
APPROVED = f"{GROUP}/approved"
HALT_PREFIX = f"halt.{GROUP}/"

# Conditions.
READY = "Ready"
DRAIN_IN_PROGRESS = "DrainInProgress"
DRAINED = "Drained"
TERMINATING = "Terminating"
PRESERVED = "Preserved"
UP_TO_DATE = "UpToDate"
ROLLING_OUT = "RollingOut"
PROGRESSING = "Progressing"
MAINTENANCE_PLANNED = "MaintenancePlanned"
MAINTENANCE_IN_PROGRESS = "MaintenanceInProgress"
MAINTENANCE_CONDITIONS = (MAINTENANCE_PLANNED, MAINTENANCE_IN_PROGRESS)
NODE_CONDITIONS = (DRAIN_IN_PROGRESS, DRAINED, TERMINATING, PRESERVED, UP_TO_DATE, *MAINTENANCE_CONDITIONS)

# Any tool may write the maintenance conditions. These reasons show that one is ours.
UPDATE_REASON = "NodelifeUpdate"
NO_UPDATE_REASON = "NoNodelifeUpdate"

TRIGGER_PREFIX = "trigger/"  # of a trigger's name, as an actor and as the cause of an operation

# Reasons for a termination.
SCALE_DOWN = "ScaleDown"
UNHEALTHY = "Unhealthy"

# Other projects' names.
AUTOSCALER_SHIELD = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_LOCAL_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
LOAD_BALANCER_EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
API_SERVER_ROLES = (CONTROL_PLANE, "node-role.kubernetes.io/master", "node-role.kubernetes.io/controlplane")
ETCD_ROLE = "node-role.kubernetes.io/etcd"
CONTROL_PLANE_ROLES = frozenset((*API_SERVER_ROLES, ETCD_ROLE))
ZONE = "topology.kubernetes.io/zone"
UNSCHEDULABLE_TAINT = "node.kubernetes.io/unschedulable"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
MIRROR_POD = "kubernetes.io/config.mirror"
POD_TEMPLATE_HASH = "pod-template-hash"
JOB_NAME = "batch.kubernetes.io/job-name"
HOSTNAME = "kubernetes.io/hostname"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
KARPENTER_NODE_POOL = "karpenter.sh/nodepool"
KARPENTER_FINALIZER = "karpenter.sh/termination"
KARPENTER_DISRUPTED = "karpenter.sh/disrupted"
CLUSTER_API_MACHINE = "cluster.x-k8s.io/machine"
DRAIN_LABEL = "cluster.x-k8s.io/drain"
APP_NAME_LABEL = "app.kubernetes.io/name"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
GARDENER_MACHINE = "node.gardener.cloud/machine-name"
GARDENER_NOT_READY_TAINT = "node.gardener.cloud/critical-components-not-ready"
GARDENER_PRESERVED_TAINT = "node.machine.sapcloud.io/preserved"
NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
# These tell of a passing state, so a node that had one is no excuse for the next to have it.
PASSING_TAINTS = (
    *NOT_READY_TAINTS,
    OUT_OF_SERVICE_TAINT,
    "node.kubernetes.io/network-unavailable",
    *(f"node.kubernetes.io/{resource}-pressure" for resource in ("memory", "disk", "pid")),
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    GARDENER_NOT_READY_TAINT,
)
VIRT_DRIVER = "nova.openstack.cloud.sap/virt-driver"
