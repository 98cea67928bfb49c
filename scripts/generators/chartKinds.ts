import { crdName } from "../../operator/kubernetes/crds.ts";
import type { KindApi } from "../../operator/runtime/api.ts";
import { KINDS } from "../../operator/runtime/kinds.ts";

const GENERATED = "Generated from operator/kinds/ by `make generate`.";

const HEALTH_SCRIPT = `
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
    return health`;

/** The lists of kinds that the chart's roles name. */
function namedLists(): string {
  const plurals = (isListed: (kind: KindApi) => boolean): string[] =>
    KINDS.filter(isListed).map(({ plural }) => plural);
  const lists = {
    all: plurals(() => true),
    status: KINDS.map(({ plural }) => `${plural}/status`),
    crds: KINDS.map(crdName),
    authorWrites: plurals(({ writtenBy }) => writtenBy === "policy-author"),
    authorReads: plurals(({ writtenBy, secretAs }) => writtenBy !== "policy-author" && !secretAs),
    complianceWrites: plurals(({ writtenBy }) => writtenBy === "compliance"),
    complianceReads: plurals(({ writtenBy }) => writtenBy !== "compliance"),
  };
  const defines = Object.entries(lists).map(
    ([name, items]) => `{{- define "lapse.kinds.${name}" }}[${items.join(", ")}]{{ end }}\n`,
  );
  return `{{- /* ${GENERATED} */}}\n${defines.join("")}`;
}

function argoHealth(): string {
  const checks = KINDS.map(
    ({ name }, index) =>
      `  resource.customizations.health.lapse.dev_${name}: ${index === 0 ? `&health |${HEALTH_SCRIPT}` : "*health"}\n`,
  );
  return `# ${GENERATED}
# A patch for the ConfigMap argocd-cm. With it, Argo CD waits until a rule is in force, and shows one that is refused.
data:
${checks.join("")}`;
}

export function chartKindFiles(): Record<string, string> {
  return { "charts/lapse/templates/_kinds.tpl": namedLists(), "charts/lapse/files/argocd-health.yaml": argoHealth() };
}
