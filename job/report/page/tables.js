const MEMORY_PARTS = [
  ["base_bytes", "Base", "blue"],
  ["gather_bytes", "Gathering", "teal"],
  ["adapter_bytes", "Adapters", "orange"],
  ["activation_bytes", "Activations", "violet"],
  ["runtime_bytes", "Runtime", "grey"],
];
const OUTCOME_TONES = { passed: "good", warned: "warn", failed: "bad" };

const lastPlan = (job) => job.attempts.at(-1)?.plan;
const percent = (share) => `${100 * share}%`;
const segment = (share, colour) =>
  html("i", { style: `width: ${percent(share)}; background: var(--${colour})` });

// Each rank's plan, with what it has measured so far. `peak` is 0 until it has reported.
function ranksOf(job) {
  return (lastPlan(job)?.ranks ?? []).map((plan) => {
    const own = ({ rank }) => rank === plan.rank;
    const measured = { ...job.usage.find(own), ...job.ranks.find(own) };
    return { ...measured, plan, peak: measured.peak_device_bytes || measured.peak_host_bytes || 0 };
  });
}

function memoryBar({ plan, peak }, full) {
  const bar = html("div", { class: "bar" },
    MEMORY_PARTS.map(([key, , colour]) => plan[key] > 0 && segment(plan[key] / full, colour)),
    peak > 0 && html("i", { class: "peak", style: `left: calc(${percent(peak / full)} - 2px)` }));
  const lines = MEMORY_PARTS.map(([key, name, colour]) => [name, bytes(plan[key]), colour]);
  bar.addEventListener("pointermove", (event) =>
    showTooltip(event.clientX, event.clientY, `Planned for rank ${plan.rank}`, lines));
  bar.addEventListener("pointerleave", hideTooltip);
  return bar;
}

function memoryCard(job) {
  const ranks = ranksOf(job);
  if (ranks.length === 0) return null;
  const full = most(ranks.flatMap(({ plan, peak }) => [plan.total_bytes, peak]));
  const columns = [["Rank"], ["Worker"], ["Plan", "wide"],
    ...["Planned", "Peak", "Budget", "Waited"].map((heading) => [heading, "number"])];
  const rows = ranks.map((rank) => [
    String(rank.plan.rank), rank.plan.worker, memoryBar(rank, full), bytes(rank.plan.total_bytes),
    rank.peak ? bytes(rank.peak) : MISSING, bytes(rank.plan.budget_bytes),
    rank.wait_seconds ? duration(rank.wait_seconds) : MISSING,
  ]);
  const controls = [...MEMORY_PARTS.map(([, name, colour]) => legend(swatch(colour), name)),
    legend(html("i", { class: "swatch peak" }), "Measured peak")];
  return card("memory", "Memory by rank", table(columns, rows), { controls });
}

function checksCard({ checks }) {
  const rows = checks.map(({ name, outcome, detail }) =>
    [pill(OUTCOME_TONES[outcome], capital(String(outcome))), name, detail]);
  if (rows.length === 0) return null;
  const columns = [["Outcome", "narrow"], ["Check", "narrow"], ["Detail"]];
  return card("checks", "Checks", table(columns, rows));
}

function profileCard({ ranks }) {
  const totals = new Map();
  for (const { name, seconds } of ranks.flatMap(({ profile }) => profile)) {
    totals.set(name, (totals.get(name) ?? 0) + seconds);
  }
  const ops = [...totals].sort((a, b) => b[1] - a[1]);
  const all = ops.reduce((sum, [, seconds]) => sum + seconds, 0);
  if (all === 0) return null;
  const rows = ops.map(([name, seconds]) => [
    name, html("div", { class: "bar" }, segment(seconds / ops[0][1], "blue")),
    duration(seconds / ranks.length), `${(100 * seconds / all).toFixed(1)}%`,
  ]);
  const columns = [["Op"], ["", "wide"], ["On a rank", "number"], ["Share", "number"]];
  return card("profile", "Where the time went", table(columns, rows));
}

function attemptsCard({ attempts }) {
  if (attempts.length < 2 && !attempts[0]?.interruption) return null;
  const rows = attempts.map((attempt) => [
    count(attempt.number), date(attempt.start_time), count(attempt.first_step),
    count(attempt.plan.ranks.length), attempt.interruption?.message ?? MISSING,
  ]);
  const columns = [["Attempt"], ["Started"], ["From step"], ["Ranks"], ["Cut short by"]];
  return card("attempts", "Attempts", table(columns, rows));
}

const dataCounts = (data) => data && joined([
  plural(data.rows, "row"),
  `${plural(data.tokens, "token")} (${count(100 * data.trained_tokens / data.tokens)}% trained)`,
  data.dropped_rows && `${count(data.dropped_rows)} dropped`,
  data.truncated_rows && `${count(data.truncated_rows)} truncated`,
  data.skipped_rows && `${count(data.skipped_rows)} skipped`,
  data.duplicate_rows && plural(data.duplicate_rows, "duplicate"),
  data.overlapping_rows && `${count(data.overlapping_rows)} found among the training rows`,
]);

function modelFacts({ spec, preparation: prepared }) {
  return facts([
    ["Base", spec.model.source],
    ["Shape", prepared && joined([prepared.model_type, plural(prepared.model_layers, "layer"),
      `${compact(prepared.model_parameters)} parameters`])],
    ["Evaluated", spec.evaluation && (spec.lora.init_from ?? "the base")],
    ["Reference", spec.evaluation?.reference],
    ["Adapters", prepared?.adapter_parameters && joined([`r ${spec.lora.r}`, `alpha ${spec.lora.alpha}`,
      `${compact(prepared.adapter_parameters)} parameters`])],
    ["Training", dataCounts(prepared?.train)],
    ["Evaluation", dataCounts(prepared?.eval)],
    ["Read as", prepared?.train?.reading],
  ]);
}

function runFacts(job) {
  const plan = lastPlan(job);
  const distinct = (key) => joined([...new Set(job.ranks.flatMap((rank) => rank[key]))]);
  const rate = least(job.ranks.map((rank) => rank.transport_bytes_per_second));
  return facts([
    ["Job", job.id],
    ["Owner", job.owner],
    ["Layout", plan && joined([plural(plan.ranks.length, "rank"), plan.sharding,
      `${plan.quantization || plan.base_dtype} base`, `${plan.activation_dtype} activations`,
      (plan.offload_base || plan.offload_activations) && "offloaded"])],
    ["Device", distinct("device") || plan?.device.toUpperCase()],
    ["Transport", job.ranks.length > 1 &&
      joined([distinct("transport"), rate > 0 && `measured at ${bytes(rate)}/s`])],
    ["Batch", joined([!job.spec.evaluation && plural(job.spec.train.global_batch_size, "row"),
      plan && `in micro-batches of up to ${plural(plan.micro_batch_tokens, "token")}`])],
    ["Recomputed", plan && !job.spec.evaluation && plural(plan.recomputed_blocks, "block")],
    ["Fallbacks", distinct("fallbacks")],
    ["Adapter", outcomeText(job)],
    ["Merge", mergeText(job, "merge")],
    ["GGUF", mergeText(job, "gguf")],
  ]);
}

// As [dotted key, text] pairs.
const flatten = (object, prefix = "") => Object.entries(object).flatMap(([key, value]) =>
  (typeof value === "object" && value && !Array.isArray(value)
    ? flatten(value, `${prefix}${key}.`)
    : [[prefix + key, String(value)]]));

const settingsCard = ({ spec }) => html("details", { id: "settings", class: "card" },
  html("summary", {}, "Every setting"), facts(flatten(spec)));
