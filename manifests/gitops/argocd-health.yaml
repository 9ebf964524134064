# Health checks for Argo CD, to merge into its ConfigMap:
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file manifests/gitops/argocd-health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.poisonpolicy.dev_PoisonPolicy: &health |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the poisonpolicy operator."}
    end
    -- Dead letters and absent consumers do not count: they must not hold up the release that fixes them.
    if ready.status == "True" then
      return {status = "Healthy", message = ready.message}
    end
    local stalled = conditions.Stalled ~= nil and conditions.Stalled.status == "True"
    return {status = stalled and "Degraded" or "Progressing", message = ready.reason .. ": " .. ready.message}
  resource.customizations.health.poisonpolicy.dev_MessageBroker: *health
  resource.customizations.health.poisonpolicy.dev_DeadLetterAction: *health
