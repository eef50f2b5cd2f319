// Each is [key, name, format, the sign of a change for the better].
const SCORES = [
  ["reward_accuracy", "Reward accuracy", percentage, 1],
  ["reward_margin", "Reward margin", number, 1],
  ["loss", "Evaluation loss", number, -1],
  ["chosen_loss", "Chosen answers' loss", number, -1],
  ["exact_match", "Exact match", percentage, 1],
  ["token_accuracy", "Token accuracy", percentage, 1],
];

function score(before, after, [key, name, format, better]) {
  const [from, to] = [before?.[key], after?.[key]];
  if (!Number.isFinite(from) && !Number.isFinite(to)) return null;
  const tone = { 1: "good", "-1": "bad" }[Math.sign(better * (to - from))] ?? "";
  return html("div", { id: `score_${key}` }, note(name), html("p", { class: "figure" },
    before && html("span", { class: "muted" }, `${format(from)} → `),
    html("span", { class: `change ${tone}` }, format(to))));
}

function scoresCard({ rows, before, after, exported }, subject) {
  if (!before && !after) return null;
  const which = exported ? "whose adapter is exported" : "the latest evaluated";
  const steps = joined(
    [before && "before training", after && `after step ${count(after.step)}, ${which}`], " and ");
  const body = html("div", { class: "columns scores" },
    SCORES.map((each) => score(before, after, each)));
  const about = joined([`On ${plural(rows, "evaluation row")}, ${steps}.`,
    before?.reward_margin === 0 &&
      "Rewards are measured from the start, where every pair ties and so counts as wrong."], " ");
  return card("scores", joined(["Before and after", subject], ": "), body, { about });
}

const proseTable = (names, rows) => table(names.map((name) => [name, "prose"]), rows);

function samplesCard({ samples }) {
  if (!samples.some(({ before, after }) => before || after)) return null;
  const answer = (sample) => (sample ? sample.text + (sample.finished ? "" : "…") : MISSING);
  const rows = samples.map(({ prompt, before, after }) => [prompt, answer(before), answer(after)]);
  return card("samples", "Sample answers",
    proseTable(["Prompt", "Before training", "After training"], rows));
}

// Rows often begin alike, so a long prompt is scrolled to its end.
function wrongRowsCard({ wrong_rows: wrong }) {
  if (wrong.length === 0) return null;
  const quote = (text, kind = "") => html("div", { class: `quote ${kind}` }, html("div", {}, text));
  const rows = wrong.map(({ prompt, expected, predicted, cut_off: cutOff }) =>
    [quote(prompt, "from-end"), quote(expected), quote(predicted + (cutOff ? "…" : ""))]);
  const about = "A few evaluation rows that the exported adapter gets wrong.";
  return card("wrong_rows", "Still wrong",
    proseTable(["Prompt", "Expected", "Predicted"], rows), { about });
}

// `subject` says whose they are, where that is not the page's own job.
const beforeAndAfter = (data, subject) =>
  data && [scoresCard(data, subject), samplesCard(data), wrongRowsCard(data)];
