# Fails the StatefulSets of a dead server over, through its BMC. First give nodelife the login:
#
#   kubectl -n nodelife create secret generic bmc --from-literal=username=USER --from-file=password --from-file=ca.crt
apiVersion: nodelife.dev/v1alpha1
kind: NodeGroup
metadata:
  name: workers
spec:
  selector:
    matchLabels: {pool: workers}
  health:
    timeout: 2m
    repair: true
    remediation: [Fence]
  provider:
    redfish:
      secretRef: {name: bmc}
      systems:
        n1: https://bmc-n1.example.com/redfish/v1/Systems/1
        n2: https://bmc-n2.example.com/redfish/v1/Systems/1
        n3: https://bmc-n3.example.com/redfish/v1/Systems/1
