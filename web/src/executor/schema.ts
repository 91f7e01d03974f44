// Plans as JSON. docs/export-format.md says what each field means.

import type { GpuStage, Program, StoredPlan } from "./wire.js";

export type * from "./wire.js";

export interface Plan extends StoredPlan {
  /** The list that its dispatches pick from. A file holds it once for all of its plans. */
  programs: Program[];
}

export function gpuStages(plan: Plan): GpuStage[] {
  return plan.stages.filter((stage) => stage.kind === "gpu");
}
