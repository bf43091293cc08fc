apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
enableServer: false
failSwapOn: false
# It checks the kernel's settings, and does not change them.
protectKernelDefaults: true
# Going beyond these needs CAP_SYS_RESOURCE, which root may lack.
oomScoreAdj: 0
maxOpenFiles: 1024
# How full the host is must not decide a test, and a collected image could not be pulled again.
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
# Only the chart's test serves this.
clusterDNS: [10.200.0.254]
clusterDomain: cluster.local
