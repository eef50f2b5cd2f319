const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const finite = (values) => values.filter(Number.isFinite);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const linear = (from, to, start, end) => (value) =>
  start + (end - start) * (to === from ? 0.5 : (value - from) / (to - from));

// 1, 2 or 5 times a power of ten, which cuts `span` into at most `parts`.
function roundUnit(span, parts) {
  const power = 10 ** Math.floor(Math.log10(span / parts));
  return power * ([1, 2, 5].find((factor) => factor * power * parts >= span) ?? 10);
}

const multiples = (unit, first, last) =>
  Array.from({ length: last - first + 1 }, (_, index) => (first + index) * unit);

// Round values from at or below `low` to at or above `high`.
function linearTicks(low, high) {
  if (high - low <= 1e-9 * Math.abs(high)) [low, high] = [Math.min(0, low), Math.max(high, 0) || 1];
  const unit = roundUnit(high - low, 5);
  return multiples(unit, Math.floor(low / unit + 1e-9), Math.ceil(high / unit - 1e-9));
}

function logTicks(low, high) {
  const first = Math.floor(Math.log10(low));
  const last = Math.max(Math.ceil(Math.log10(high)), first + 1);
  const skip = Math.ceil((last - first) / 7);
  const factors = last - first > 3 ? [1] : [1, 2, 5];
  const ticks = multiples(skip, Math.floor(first / skip), Math.ceil(last / skip))
    .flatMap((exponent) => factors.map((factor) => factor * 10 ** exponent));
  return ticks.filter((_, index) => !(ticks[index + 1] <= low) && !(ticks[index - 1] >= high));
}

const label = (x, y, anchor, text) =>
  svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "middle" }, text);

// `start` is 0 or 1.
function stepAxis(box, steps, toX, start = 1) {
  const unit = Math.max(1, roundUnit(steps, Math.max(2, (box.right - box.left) / 60)));
  return multiples(unit, start, Math.floor(steps / unit)).map((step) =>
    label(toX(step), box.bottom + 13, "middle", step < 1e4 ? count(step) : compact(step)));
}

// A picture that is drawn again when its width or the theme changes, and at a "redraw" event.
//
// `draw(box)` gives its `nodes`, `locate(x, y)`, which finds the [column, row] at a point, and
// `describe(column, row)`, which gives that place's `x`, `y`, `marks`, `title` and `lines`.
function plot({ name, height, left, columns, rows = 1, draw }) {
  const frame = html("div", {
    class: "plot", style: `height: ${height}px`, tabindex: 0, role: "img", "aria-label": name,
  });
  const cursor = svg("svg", {});
  let picture;
  let place = [columns - 1, 0];

  function redraw() {
    picture = draw({ left, right: frame.clientWidth - 6, top: 6, bottom: height - 22 });
    frame.replaceChildren(...picture.nodes, cursor);
  }
  function show([column, row], pointer) {
    place = [clamp(column, 0, columns - 1), clamp(row, 0, rows - 1)];
    const { x, y, marks, title, lines } = picture.describe(...place);
    const corner = frame.getBoundingClientRect();
    cursor.replaceChildren(...marks);
    showTooltip(corner.left + x, pointer?.clientY ?? corner.top + y, title, lines);
  }
  function point(event) {
    const corner = frame.getBoundingClientRect();
    show(picture.locate(event.clientX - corner.left, event.clientY - corner.top), event);
  }
  function move(event) {
    const by = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
    if (!(event.key in by)) return;
    event.preventDefault();
    show(place.map((index, axis) => index + by[event.key][axis]));
  }
  function hide(event) {
    // A finger leaves as soon as it has tapped.
    if (event.pointerType === "touch") return;
    cursor.replaceChildren();
    hideTooltip();
  }

  const listeners = {
    redraw, pointerdown: point, pointermove: point, keydown: move, pointerleave: hide, blur: hide,
  };
  for (const [type, listener] of Object.entries(listeners)) frame.addEventListener(type, listener);
  new ResizeObserver(redraw).observe(frame);
  return frame;
}

function redrawPlots() {
  for (const frame of document.querySelectorAll(".plot")) frame.dispatchEvent(new Event("redraw"));
}
