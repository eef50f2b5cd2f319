// Past this many steps, a line through each of them hides the trend.
const SMOOTH_ABOVE = 120;

// The window shrinks towards both ends, so that the line starts and ends where the values do.
function smoothed(values) {
  const reach = Math.round(values.length / 80);
  return values.map((_, index) => {
    const half = Math.min(reach, index, values.length - 1 - index);
    const near = finite(values.slice(index - half, index + half + 1));
    return near.reduce((sum, value) => sum + value, 0) / near.length;
  });
}

function valueScale(values, box, { log, fromZero }) {
  const positive = values.filter((value) => value > 0);
  const logarithmic = log && positive.length > 0;
  const ticks = logarithmic
    ? logTicks(least(positive), most(positive))
    : linearTicks(fromZero ? 0 : least(values), most(values));
  const warp = logarithmic ? (value) => Math.log(Math.max(value, ticks[0])) : (value) => value;
  const scale = linear(warp(ticks[0]), warp(ticks.at(-1)), box.bottom, box.top);
  return { ticks, toY: (value) => scale(warp(value)) };
}

// Small values share one notation, rather than having 8e-4 under 0.001.
function tickText(tick, largest) {
  if (tick > 0 && largest < 1e-2) return Number(tick.toPrecision(4)).toExponential();
  return tick >= 1e4 && tick < 1e9 ? compact(tick) : number(tick);
}

const valueAxis = (box, { ticks, toY }) => ticks.map((tick) => [
  svg("path", { class: "grid", d: `M${box.left} ${toY(tick)}H${box.right}` }),
  label(box.left - 8, toY(tick), "end", tickText(tick, ticks.at(-1))),
]);

const through = (points) => points.map(([x, y], index) => `${index ? "L" : "M"}${x} ${y}`).join("");
const stroke = (points, colour, kind = "") =>
  svg("path", { class: `curve ${kind}`, d: through(points), style: `stroke: var(--${colour})` });
const dot = ([cx, cy], colour) => svg("circle", { cx, cy, r: 4, style: `fill: var(--${colour})` });

// `pointsOf` turns a value for each bucket into coordinates.
function curveMarks({ mean, low, high }, pointsOf, { colour, noisy }) {
  const points = pointsOf(mean);
  if (low) {
    const d = through([...pointsOf(high), ...pointsOf(low).reverse()]);
    const band = svg("path", { class: "band", d, style: `color: var(--${colour})` });
    return [band, stroke(points, colour)];
  }
  if (noisy && mean.length > SMOOTH_ABOVE) {
    return [stroke(points, colour, "faint"), stroke(pointsOf(smoothed(mean)), colour)];
  }
  return points.length === 1 ? dot(points[0], colour) : stroke(points, colour);
}

const evaluationMarks = (points) => (points.length > 40
  ? stroke(points, "orange")
  : [stroke(points, "orange", "dashed"), points.map((point) => dot(point, "orange"))]);

function curveLines(curve, index, { name, colour }) {
  const mean = number(curve.mean[index], 5);
  if (!curve.low) return [[name, mean, colour]];
  const range = `${number(curve.low[index], 5)} to ${number(curve.high[index], 5)}`;
  return [[`${name}, mean`, mean, colour], ["Range", range]];
}

// `look` has the curve's `name`, `colour` and `height`, and may have `evaluations`,
// `evaluationName`, `noisy`, `fromZero` and `log`.
function curvePlot(curve, steps, look) {
  const { name, colour, height, evaluations = [], evaluationName = "Evaluation" } = look;
  const values = finite([
    curve.mean, curve.low ?? [], curve.high ?? [], evaluations.map(({ value }) => value),
  ].flat());
  if (values.length === 0) return note("No finite value was reported.");
  const bucket = (index) => stepsOf(index, curve.stride, steps);
  // An evaluation before training gives the plot a step 0, and a column for it.
  const start = evaluations[0]?.step === 0 ? 0 : 1;
  const evaluationLine = ({ value }) => [evaluationName, number(value, 5), "orange"];

  function draw(box) {
    const scale = valueScale(values, box, look);
    const toX = linear(start, steps, box.left, box.right);
    const toStep = linear(box.left, box.right, start, steps);
    const at = (step, value) => [toX(step), scale.toY(value)];
    const pointsOf = (column) => column.flatMap(
      (value, index) => (Number.isFinite(value) ? [at(bucket(index).middle, value)] : []));
    const cursor = (x) => svg("path", { class: "cursor", d: `M${x} ${box.top}V${box.bottom}` });

    function describe(column) {
      const index = column + start - 1;
      if (index < 0) {
        const [x, y] = at(0, evaluations[0].value);
        const lines = [evaluationLine(evaluations[0])];
        return { x, y, marks: [cursor(x)], title: "Step 0", lines };
      }
      const { first, last, middle, label: title } = bucket(index);
      const [x, y] = at(middle, curve.mean[index]);
      const evaluated = evaluations.filter(({ step }) => step >= first && step <= last);
      const marks = [cursor(x)];
      if (curve.mean[index] !== null) marks.push(dot([x, y], colour));
      const lines = [...curveLines(curve, index, look), ...evaluated.map(evaluationLine)];
      return { x, y, marks, title, lines };
    }

    const picture = svg("svg", {}, valueAxis(box, scale), stepAxis(box, steps, toX, start),
      curveMarks(curve, pointsOf, look),
      evaluationMarks(evaluations.map(({ step, value }) => at(step, value))));

    // In a long job step 0 would be under a pixel wide, so it takes the first few.
    function locate(x) {
      if (start === 0 && x < box.left + 3) return [0, 0];
      return [Math.floor((toStep(x) - 0.5) / curve.stride) + 1 - start, 0];
    }
    return { nodes: [picture], locate, describe };
  }
  const columns = curve.mean.length + 1 - start;
  return plot({ name: `${name} by step`, height, left: 44, columns, draw });
}

function aboutCurves({ stride, mean }) {
  if (stride > 1) return `A point is the mean of ${count(stride)} steps, in a band of their range.`;
  return mean.length > SMOOTH_ABOVE && "The faint line has every step; the bold is a moving mean.";
}

const legends = (evaluations) => [
  legend(swatch("blue"), "Training"),
  evaluations.length > 0 && legend(swatch("orange"), "Evaluation"),
];

function lossCard({ loss, eval_loss: evaluations, steps }) {
  const look = { name: "Training loss", colour: "blue", height: 230, noisy: true, evaluations };
  look.evaluationName = "Evaluation loss";
  // A linear axis would press most of such a curve flat.
  look.log = most(finite(loss.mean)) > 100 * least(finite(loss.mean));
  const controls = [
    legends(evaluations),
    choice(["Linear", "Log"], Number(look.log), (index) => {
      look.log = index === 1;
      redrawPlots();
    }),
  ];
  const about = aboutCurves(loss);
  return card("loss", "Loss by step", curvePlot(loss, steps, look), { about, controls });
}

// The first two say most, and get a row of their own.
function rewardCards({ rewards, steps }) {
  const row = (figures, height, withLegends) => figures.length > 0 &&
    html("div", { class: "columns" }, figures.map(({ name: key, label: text, curve, evaluations }) => {
      const name = text[0].toUpperCase() + text.slice(1);
      const look = { name, colour: "blue", height, noisy: true, evaluations };
      const controls = withLegends && legends(evaluations);
      return card(key, name, curvePlot(curve, steps, look), { controls });
    }));
  return [row(rewards.slice(0, 2), 200, true), row(rewards.slice(2), 125, false)];
}

function smallCurves(history) {
  const looks = {
    token_accuracy: { name: "Token accuracy", colour: "blue", noisy: true },
    grad_norm: { name: "Gradient norm", colour: "violet", noisy: true },
    learning_rate: { name: "Learning rate", colour: "teal" },
    tokens_per_second: { name: "Tokens a second", colour: "good", noisy: true },
  };
  return html("div", { class: "columns" }, Object.entries(looks).map(([key, look]) => card(key,
    look.name, curvePlot(history[key], history.steps, { ...look, height: 125, fromZero: true }))));
}
