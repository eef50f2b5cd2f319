// For the best runs, in order. The rest are grey.
const RUN_COLOURS = ["blue", "orange", "teal", "violet", "good", "warn", "bad"];
const RUNS_IN_TOOLTIP = 12;

const colourOf = ({ rank }) => RUN_COLOURS[rank - 1] ?? "grey";
const runName = (run) => (run.number ? `Trial ${run.number}` : run.id);

function runState({ state, outranked }) {
  if (outranked && state !== "FAILED") return pill("warn", "Outranked");
  return pill(STATE_TONES[state] ?? "busy", capital(state));
}

const ORDERS = {
  loss: "the lowest evaluation loss",
  exact_match: "the highest exact match. A tie goes to the lower evaluation loss",
  reward_accuracy: "the highest reward accuracy. A tie goes to the lower evaluation loss",
};

function rankingCard({ metric, keys, jobs }) {
  const rewarded = jobs.some((run) => "eval_reward_accuracy" in run);
  const columns = [["Rank", "narrow"], ["Job"], ...keys.map((key) => [key]), ["State"],
    ...["Steps", "Training loss", "Evaluation loss", "Exact match",
      ...(rewarded ? ["Reward accuracy", "Reward margin"] : []),
    ].map((heading) => [heading, "number"])];
  const rows = jobs.map((run) => [
    count(run.rank), html("span", { title: run.id }, swatch(colourOf(run)), runName(run)),
    ...keys.map((key) => run.settings[key] ?? MISSING), runState(run),
    `${count(run.step)} of ${count(run.total_steps)}`, number(run.loss, 5), number(run.eval_loss, 5),
    percentage(run.eval_exact_match),
    ...(rewarded ? [percentage(run.eval_reward_accuracy), number(run.eval_reward_margin)] : []),
  ]);
  const about = jobs.some((run) => "eval_loss" in run)
    ? `Those that succeeded come first, and ${ORDERS[metric]}.`
    : "With no evaluation, the order is that of the last step's training loss.";
  return card("ranking", "Ranking", table(columns, rows), { about });
}

// A run that failed has no say in the scale, and is cut off at its edge.
function overlay(jobs, key, look) {
  const runs = jobs.filter((run) => run.curves[key]?.length > 0);
  const sound = runs.filter(({ state }) => state !== "FAILED");
  const values = (sound.length > 0 ? sound : runs).flatMap(
    (run) => run.curves[key].map(({ value }) => value));
  const steps = [...new Set(runs.flatMap((run) => run.curves[key].map(({ step }) => step)))]
    .sort((a, b) => a - b);

  function draw(box) {
    const scale = valueScale(values, box, look);
    const toX = linear(steps[0], steps.at(-1), box.left, box.right);
    const at = ({ step, value }) => [toX(step), clamp(scale.toY(value), box.top, box.bottom)];
    const curves = runs.toReversed().map((run) => {
      const points = run.curves[key].map(at);
      return [stroke(points, colourOf(run)), dot(points.at(-1), colourOf(run))];
    });

    function describe(index) {
      const x = toX(steps[index]);
      const found = runs.flatMap((run) => run.curves[key]
        .filter(({ step }) => step === steps[index]).map((point) => ({ run, point })))
        .slice(0, RUNS_IN_TOOLTIP);
      const marks = [svg("path", { class: "cursor", d: `M${x} ${box.top}V${box.bottom}` }),
        ...found.map(({ run, point }) => dot(at(point), colourOf(run)))];
      const lines = found.map(
        ({ run, point }) => [runName(run), number(point.value, 5), colourOf(run)]);
      return { x, y: box.top, marks, title: `Step ${count(steps[index])}`, lines };
    }

    function locate(x) {
      const distances = steps.map((step) => Math.abs(toX(step) - x));
      return [distances.indexOf(least(distances)), 0];
    }
    const picture = svg("svg", {}, valueAxis(box, scale),
      stepAxis(box, steps.at(-1), toX, steps[0] === 0 ? 0 : 1), curves);
    return { nodes: [picture], locate, describe };
  }
  return plot({ name: look.name, height: 260, left: 44, columns: steps.length, draw });
}

function overlayCard(jobs, key, name) {
  if (jobs.every((run) => !run.curves[key]?.length)) return null;
  const look = { name, log: false };
  const controls = choice(["Linear", "Log"], 0, (index) => {
    look.log = index === 1;
    redrawPlots();
  });
  return card(key, name, overlay(jobs, key, look), { controls });
}

const failures = (jobs) => jobs.filter(({ error }) => error).map((run) =>
  html("p", { class: "notice bad" }, html("strong", {}, runName(run)), run.error.message));

function comparisonParts({ job, comparison, before_and_after: change }) {
  const { metric, jobs } = comparison;
  const names = {
    loss: "Evaluation loss", reward_accuracy: "Reward accuracy", exact_match: "Exact match",
  };
  const evaluations = [...new Set([metric, ...Object.keys(names)])].map(
    (key) => overlayCard(jobs, `eval_${key}`, `${names[key]} by step`));
  const title = `${plural(jobs.length, "job")} compared`;
  document.title = `${job?.spec.name ?? title} · traind report`;
  return [
    job ? [heading(job), notices(job)] : html("header", { class: "row" },
      html("h1", {}, title), html("span", { id: "theme", class: "end" }, themeSwitch())),
    change && beforeAndAfter(change, `trial ${jobs[0].number}, the best`),
    rankingCard(comparison),
    evaluations,
    overlayCard(jobs, "loss", "Training loss by step"),
    failures(jobs), job && settingsCard(job),
  ];
}
