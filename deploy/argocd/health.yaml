# Teaches Argo CD how a NodeGroup stands:
#
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file health.yaml
data:
  resource.customizations.health.nodelife.dev_NodeGroup: |
    -- Any other reason is a wait that ends by itself.
    local statuses = {
      Idle = "Healthy",
      Paused = "Suspended",
      Frozen = "Suspended",
      OutsideWindow = "Suspended",
      GateClosed = "Suspended",
      AwaitingApproval = "Suspended",
      BudgetSpent = "Degraded",
      ControlPlaneMissing = "Degraded",
      ControlPlaneSkipped = "Degraded",
      Halted = "Degraded",
      InvalidSpec = "Degraded",
      LastControlPlane = "Degraded",
      NoProvider = "Degraded",
      NodesSkipped = "Degraded",
      OperationStuck = "Degraded",
      OverlappingGroups = "Degraded",
      ProviderNotReady = "Degraded",
      RebootCheckFailing = "Degraded",
      SurgeLeftOver = "Degraded",
      TooManyUnhealthy = "Degraded",
      VersionSkew = "Degraded",
    }
    if obj.status ~= nil and obj.status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(obj.status.conditions or {}) do
        if condition.type == "Progressing" then
          return {status = statuses[condition.reason] or "Progressing", message = condition.message or ""}
        end
      end
    end
    return {status = "Progressing", message = "Waiting for nodelife to report on this spec"}
