{{- /* Without these, no pod would start and Helm would only time out. `helm template` sees no cluster, and skips this. */}}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (not (include "nodelife.installs" .)) }}
{{- if not (lookup "v1" "ServiceAccount" "nodelife" "nodelife") }}
{{- fail "the cluster has no service account nodelife/nodelife. Run `nodelife install` first, or set install.enabled" }}
{{- end }}
{{- end }}
