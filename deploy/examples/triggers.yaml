# Ready-made triggers. Copy those that you need into your own group; docs/triggers.md says what sets each.
apiVersion: nodelife.dev/v1alpha1
kind: NodeGroup
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  triggers:
    # node-problem-detector.
    - {name: kernel-deadlock, when: {condition: KernelDeadlock}, action: Drain}
    - {name: read-only-disk, when: {condition: ReadonlyFilesystem}, action: Drain}
    - {name: runtime-unhealthy, when: {condition: ContainerRuntimeUnhealthy, for: 2m}, action: Cordon}
    - {name: kubelet-unhealthy, when: {condition: KubeletUnhealthy, for: 2m}, action: Cordon}
    - {name: kubelet-restarts, when: {condition: FrequentKubeletRestart, for: 5m}, action: Cordon}
    - {name: containerd-restarts, when: {condition: FrequentContainerdRestart, for: 5m}, action: Cordon}

    # AWS, with aws-node-termination-handler set to taintNode and cordonOnly. EC2 gives two minutes.
    - {name: aws-spot, when: {taint: aws-node-termination-handler/spot-itn}, action: Drain, deadline: 110s}

    # GKE. A Spot VM gets 30 seconds.
    - {name: gke-termination, when: {taint: cloud.google.com/impending-node-termination}, action: Drain, deadline: 25s}

    # AKS. A Spot VM gets 30 seconds.
    - {name: aks-spot, when: {condition: PreemptionScheduled}, action: Drain, deadline: 25s}
