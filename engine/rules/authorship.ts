import { API_GROUP, APPROVE_ANNOTATION, isApproved, type Resource } from "./resource.ts";

/** Each names someone, and says how Lapse knows. This is a stored format. */
export interface Authorship {
  by?: string | undefined;
  approvedBy?: string | undefined;
}

const LONGEST_NAME = 200;

/** Neither the API server nor a file says who made a change, so this is the best of what they do say. */
export function authorshipOf({ metadata }: Resource, digest: string): Authorship {
  const { annotations, managedFields = [], fileOwner } = metadata;
  function whoSet(field: string, annotation: string): string | undefined {
    const claimed = annotations?.[`${API_GROUP}/${annotation}`]?.trim().slice(0, LONGEST_NAME);
    const setters = managedFields.filter(({ fieldsV1 }) => JSON.stringify(fieldsV1 ?? {}).includes(`"f:${field}"`));
    const [latest] = setters.sort((first, second) => Date.parse(second.time ?? "") - Date.parse(first.time ?? ""));
    if (claimed) return `${claimed} (as the manifest says, unchecked)`;
    if (fileOwner) return `${fileOwner} (the owner of the file)`;
    return latest?.manager && `${latest.manager} (the program that wrote it to the cluster)`;
  }
  const approvedBy = isApproved(annotations, digest)
    ? (whoSet(APPROVE_ANNOTATION, "approved-by") ?? "someone unknown")
    : undefined;
  return { by: whoSet("spec", "changed-by"), approvedBy };
}
