// A card with a headline figure and the last two minutes of some series.
import { h, svg } from "./dom.js";

const SPAN_MS = 120_000;
const GAP_MS = 5000; // A longer pause between samples breaks the line.
const WIDTH = 600;
const HEIGHT = 100;

/** The least of 1, 2, 5, 10, 20... that holds `value`. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * power).find((top) => top >= value);
}

function runsOf(points) {
  const runs = [];
  points.forEach((point, at) => {
    if (at === 0 || point.time - points[at - 1].time > GAP_MS) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

/**
 * `format` words a value. `top` fixes the scale. `dots` suits values that arise only now and then.
 * The result's `add(time, values, notes)` takes a number or NaN for each series; the first series is the headline.
 */
export function plot({ title, unit = "", format, top, dots = false, series = [""] }) {
  const points = series.map(() => []);
  const name = h("h2", {}, title);
  const figure = h("strong", {}, "–");
  const scale = h("span");
  const drawing = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true });
  const legend = h("dl", { class: "legend" });
  const element = h(
    "article",
    { class: "card plot" },
    name,
    h("p", { class: "figure" }, figure, unit && h("span", {}, unit)),
    h("div", { class: "drawing" }, scale, drawing),
    h("p", { class: "axis" }, h("span", {}, "2 min ago"), h("span", {}, "now")),
    legend,
  );

  function draw(now) {
    const most = top ?? ceiling(Math.max(0, ...points.flat().map((point) => point.value)) || 1);
    const x = (point) => (WIDTH * (1 - (now - point.time) / SPAN_MS)).toFixed(1);
    const y = (point) => (HEIGHT * (1 - Math.min(point.value / most, 1))).toFixed(1);
    const line = (run) => `M${run.map((point) => `${x(point)},${y(point)}`).join("L")}`;
    const area = (run) => `${line(run)}V${HEIGHT}H${x(run[0])}Z`;
    const paths = (list, index) => {
      const path = (kind, parts) => svg("path", { class: `${kind} series-${index}`, d: parts.join("") });
      if (dots) return [path("dots", list.map((point) => `${line([point])}h0`))];
      return [path("area", index === 0 ? runsOf(list).map(area) : []), path("line", runsOf(list).map(line))];
    };
    const grid = svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((at) => `M0,${at}H${WIDTH}`).join("") });
    drawing.replaceChildren(grid, ...points.map(paths).reverse().flat());
    scale.textContent = format(most).replace(".0", "");
    figure.textContent = points[0].length ? format(points[0].at(-1).value) : "–";
  }

  function add(time, values, notes = []) {
    values.forEach((value, index) => {
      points[index] = points[index].filter((point) => point.time > time - SPAN_MS);
      if (Number.isFinite(value)) points[index].push({ time, value });
    });
    const entry = ([term, text]) =>
      h("div", {}, h("dt", { class: series.includes(term) && `series-${series.indexOf(term)}` }, term), h("dd", {}, text));
    legend.replaceChildren(...notes.filter(Boolean).map(entry));
    draw(time);
  }

  return { element, add };
}
