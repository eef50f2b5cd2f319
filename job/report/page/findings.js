const findingsOf = (job, kind) => job.findings.filter((finding) => finding[kind]);

function outcomeText(job) {
  const last = findingsOf(job, "outcome").at(-1);
  return last && joined([
    `of step ${count(last.outcome.exported_step)}`,
    "eval_loss" in last.outcome && `with evaluation loss ${number(last.outcome.eval_loss)}`,
    "accuracy" in (last.outcome.eval_rewards ?? {}) &&
      `reward accuracy ${percentage(last.outcome.eval_rewards.accuracy)}`,
    last.outcome.stopped_early && `stopped early after step ${count(last.step)}`,
  ]);
}

function mergeText(job, kind) {
  const merge = findingsOf(job, kind).at(-1)?.[kind];
  return merge && `into the ${merge.base} base as ${merge.dtype}; ` + ("effect_lost" in merge
    ? `it keeps ${percentage(1 - merge.effect_lost)} of the adapter's effect`
    : `rounding lost ${percentage(merge.update_lost)} of the update`);
}
