# Upgrades a kubeadm cluster on Debian or Ubuntu in place: the control plane first, and one node at a time.
# Set the version in both places, at most one minor version above the cluster's. Back etcd up, and then:
#
#   kubectl apply -f kubeadm-upgrade.yaml
#   nodelife roll kubernetes
#   nodelife approve kubernetes      # once you are content with the first node
#
# The pod is privileged. Where Pod Security admission is enforced, allow that first:
#
#   kubectl label namespace nodelife pod-security.kubernetes.io/enforce=privileged
apiVersion: nodelife.dev/v1alpha1
kind: NodeGroup
metadata:
  name: kubernetes
spec:
  selector:
    matchLabels: {kubernetes.io/os: linux}
  upToDate:
    kubeletVersion: "1.34.3"
  rollout:
    approval: AfterCanary
  provider:
    job:
      updates: InPlace
      template:
        spec:
          hostPID: true
          hostNetwork: true
          automountServiceAccountToken: false
          containers:
            - name: upgrade
              image: busybox:1.37
              securityContext: {privileged: true}
              env:
                - {name: VERSION, value: "1.34.3"}
              command: [nsenter, -t, "1", -m, -u, --, sh, -ec]
              args:
                - |
                  export PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive
                  install() {
                    apt-get install --yes --allow-change-held-packages "$1=$VERSION-*"
                    apt-mark hold "$1"
                  }
                  is_first_of_the_control_plane() {
                    [ -e /etc/kubernetes/manifests/kube-apiserver.yaml ] || return 1
                    config=$(kubectl --kubeconfig=/etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config -o yaml) || exit
                    ! echo "$config" | grep -qx " *kubernetesVersion: v$VERSION"
                  }

                  # Each minor version has a package repository of its own.
                  sed -i -E "s|stable:/v[0-9]+\.[0-9]+/|stable:/v${VERSION%.*}/|" /etc/apt/sources.list.d/kubernetes.list
                  apt-get update
                  install kubeadm
                  if is_first_of_the_control_plane; then
                    kubeadm upgrade apply --yes "v$VERSION"
                  else
                    kubeadm upgrade node
                  fi
                  install kubelet
                  install kubectl
                  systemctl daemon-reload
                  systemctl restart kubelet
