# Generated from operator/kinds/ by `make generate`.
# A patch for the ConfigMap argocd-cm. With it, Argo CD waits until a rule is in force, and shows one that is refused.
data:
  resource.customizations.health.lapse.dev_DataMap: &health |
    local status = obj.status or {}
    local health = { status = "Progressing", message = "Lapse has not seen this spec yet." }
    if status.observedGeneration ~= obj.metadata.generation then
      return health
    end
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Stalled" and condition.status == "True" then
        return { status = "Degraded", message = condition.message }
      end
      if condition.type == "Ready" then
        health.message = condition.message
        if condition.status == "True" then
          health.status = "Healthy"
        end
      end
    end
    return health
  resource.customizations.health.lapse.dev_RetentionPolicy: *health
  resource.customizations.health.lapse.dev_LegalHold: *health
  resource.customizations.health.lapse.dev_RetentionMinimum: *health
  resource.customizations.health.lapse.dev_ErasureRequest: *health
