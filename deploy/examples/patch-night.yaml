# Reboots each node labelled pool=workers whose OS asks for it: at night, one at a time, and not while an alert fires.
#
# The reboot check mounts two host folders, and the reboot's pod is privileged. Where Pod Security admission is enforced:
#
#   kubectl label namespace nodelife pod-security.kubernetes.io/enforce=privileged
apiVersion: nodelife.dev/v1alpha1
kind: NodeGroup
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  upToDate:
    rebootRequired: true
  rollout:
    start: Automatic
    windows:
      - {days: [Mon, Tue, Wed, Thu], start: "02:00", end: "05:00", timeZone: Europe/Berlin}
    gates:
      - name: alerts
        prometheus:
          url: http://prometheus.monitoring:9090
          query: ALERTS{alertstate="firing",severity="critical"}
  provider:
    job:
      template:
        spec:
          hostPID: true
          automountServiceAccountToken: false
          # A pod that cannot start, as with a bad image, must not reboot the node hours later.
          activeDeadlineSeconds: 600
          containers:
            - name: reboot
              image: busybox:1.37
              securityContext: {privileged: true}
              command:
                - sh
                - -ec
                - |
                  # A kubelet that lost its state in the reboot may start this container again.
                  [ "$(cat /proc/sys/kernel/random/boot_id)" = "$NODELIFE_BOOT_ID" ] || exit 0
                  nsenter -t 1 -m -- systemctl reboot
