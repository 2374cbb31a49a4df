// The loss, the rate and the gradient's norm along the run.

const KINDS = [
  { kind: "loss", title: "Loss", height: 230 },
  { kind: "rate", title: "Learning rate", height: 130 },
  { kind: "gradient", title: "Gradient norm", height: 130 },
];
const DASHES = [null, "7 3", "2 3", "9 3 2 3", "4 4", "12 4"];
const seriesStyle = (i) => ({
  style: `--colour: var(--series-${i % 6})`,
  "stroke-dasharray": DASHES[i % 6],
});
const isFinitePoint = (point) => typeof point.value === "number";

const pointsOf = (trace) =>
  trace.points.map(([first, value, last = first, min = value, max = value, broken]) => ({
    x: (first + last) / 2,
    first,
    last,
    value,
    min,
    max,
    broken: broken > 0 || typeof value !== "number",
  }));

function loggedSeries(run, kind) {
  return run.curves
    .filter((curve) => curve.kind === kind)
    .map((curve) => ({
      name: curve.name,
      source: run.shorten(curve.source),
      points: pointsOf(curve),
      abandoned: curve.abandoned.map(pointsOf),
      restarts: curve.restarts,
      merged: curve.readings_per_point,
    }));
}

/** Every line of the series: what restarts went back over, and then what stands. */
const linesOf = (series) => series.flatMap((s) => [...s.abandoned, s.points]);

/** What each save holds itself, placed by step or else by its number in the run. */
function savedSeries(run, kind) {
  const series = new Map();
  for (const save of run.bySteps ? run.dated : run.saves)
    for (const { name, value } of save.readings.filter((reading) => reading.kind === kind)) {
      if (!series.has(name))
        series.set(name, { name, source: "the saves", points: [], abandoned: [], restarts: 0 });
      const x = run.bySteps ? save.step : save.index + 1;
      series.get(name).points.push({
        x,
        first: x,
        last: x,
        value,
        min: value,
        max: value,
        broken: typeof value !== "number",
      });
    }
  return [...series.values()].slice(0, 12);
}

function linearTicks(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least),
    power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => power * multiple >= rough * 0.999);
  const first = Math.ceil(low / step);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * step).filter(
    (tick) => tick <= high,
  );
}

/** A run that blows up would flatten all that came before, so the axis may stop short of its peak. */
function valueRange(series) {
  const finite = linesOf(series).map((line) => line.filter(isFinitePoint)),
    points = finite.flat();
  const [low, peak] = extent(points.flatMap((point) => [point.min, point.max]));
  const start = extent(
    series
      .map((s) => s.points.filter(isFinitePoint))
      .flatMap((list) => list.slice(0, Math.ceil(list.length / 10)))
      .map((p) => p.max),
  )[1];
  const median = Float64Array.from(points, (point) => point.value).sort()[points.length >> 1];
  return { low, median, peak, ceiling: start > 0 && peak > 1000 * start ? 100 * start : peak };
}

function valueAxis(low, high, logarithmic, top, bottom) {
  const to = logarithmic ? Math.log10 : (value) => value / 2; // halves, so that any range is finite
  const margin = (to(high) - to(low)) * 0.04 || Math.abs(to(high)) * 0.1 || 1;
  const from = to(low) - margin,
    until = to(high) + margin,
    count = Math.round((bottom - top) / 24);
  const ticks = !logarithmic
    ? linearTicks(2 * from, 2 * until, count)
    : until - from > 2
      ? linearTicks(from, until, count + 1, 1).map((power) => 10 ** power)
      : [1, 2, 5, 10, 20, 50, 100, 200, 500]
          .map((m) => m * 10 ** Math.floor(from))
          .filter((tick) => to(tick) >= from && to(tick) <= until);
  const place = (value) =>
    bottom - clamp((to(value) - from) / (until - from), 0, 1) * (bottom - top);
  return { ticks: ticks.length > 1 ? ticks : [low, high], place };
}

function lineMarks(points, index, x, y, top, bottom) {
  const at = (point, value = point.value) => `${x(point.x).toFixed(1)} ${y(value).toFixed(1)}`;
  let line = "",
    dots = "",
    spread = "",
    gaps = "";
  points.forEach((point, i) => {
    const before = points[i - 1],
      joined = before && isFinitePoint(before);
    if (point.broken) {
      const start = x(before?.broken ? before.last : point.first) - 2;
      gaps += `M${start} ${top}H${x(point.last) + 2}V${bottom}H${start}Z`;
    }
    if (!isFinitePoint(point)) return;
    const offTop = y(point.value) <= top;
    line += (joined && !(offTop && y(before.value) <= top) ? "L" : "M") + at(point);
    if (points.length <= 40 || (!joined && !(points[i + 1] && isFinitePoint(points[i + 1]))))
      dots += `M${at(point)}h0`;
    if (point.min < point.max) {
      const start = x(joined ? before.last : point.first);
      spread += `M${start} ${y(point.min)}V${y(point.max)}H${Math.max(x(point.last), start + 1)}V${y(point.min)}Z`;
    }
  });
  const { style, ...dashes } = seriesStyle(index);
  return svg(
    "g",
    { style },
    gaps && svg("path", { class: "gap", d: gaps }),
    svg("path", { class: "spread", d: spread }),
    svg("path", { class: "curve", d: line, ...dashes }),
    svg("path", { class: "dots", d: dots }),
  );
}

function pointText(series, position) {
  const point = series.points.reduce((a, b) =>
    Math.abs(b.x - position) < Math.abs(a.x - position) ? b : a,
  );
  const where = whole(point.first) + (point.last > point.first ? `\u2013${whole(point.last)}` : "");
  const range =
    point.min < point.max && isFinitePoint(point)
      ? `, ${figure(point.min)} to ${figure(point.max)}`
      : "";
  return `${series.name} ${isFinitePoint(point) ? figure(point.value, 4) : "NaN or Inf"} (at ${where}${range})`;
}

function drawCurves(run, chart, readout) {
  const { series, axis, range, height } = chart,
    top = 10,
    bottom = height - 22;
  const { node, left, right, pointer } = chartFrame(run, height, `${chart.title} by ${axis.name}`);
  const x = (position) => left + ((position - axis.low) / (axis.high - axis.low)) * (right - left);
  const y =
    range.low <= range.peak
      ? valueAxis(
          chart.kind === "rate" && !chart.logarithmic ? Math.min(0, range.low) : range.low,
          chart.whole ? range.peak : range.ceiling,
          chart.logarithmic,
          top,
          bottom,
        )
      : { ticks: [] };
  const upright = (style, position) =>
    svg("path", { class: style, d: `M${x(position)} ${top}V${bottom}` });
  const chosen = svg("rect", { class: "chosen-steps", y: top, height: bottom - top }),
    cursor = svg("g");
  const jump = run.surge?.grave ? axis.place(run.surge.calm) : null;
  const steps = linearTicks(axis.low, axis.high, Math.floor((right - left) / 80), 1);
  fill(
    node,
    chosen,
    y.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${left} ${y.place(tick)}H${right}` }),
      svg("text", { x: left - 8, y: y.place(tick) + 4, "text-anchor": "end" }, figure(tick, 5)),
    ]),
    svg("path", { class: "grid", d: `M${left} ${top}V${bottom}H${right}` }),
    svg("text", { x: left - 24, y: height - 5, "text-anchor": "end" }, axis.name),
    steps.map((tick) =>
      svg(
        "text",
        { x: x(tick), y: height - 5, "text-anchor": x(tick) > right - 24 ? "end" : "middle" },
        whole(tick),
      ),
    ),
    svg(
      "g",
      { class: "abandoned" },
      series.map((s, i) => s.abandoned.map((line) => lineMarks(line, i, x, y.place, top, bottom))),
    ),
    series.map((s, i) => lineMarks(s.points, i, x, y.place, top, bottom)),
    jump != null && upright("onset", jump),
    cursor,
  );
  node.addEventListener("pointermove", (event) => {
    const position =
      axis.low + clamp((pointer(event)[0] - left) / (right - left), 0, 1) * (axis.high - axis.low);
    fill(cursor, upright("cursor", position));
    fill(
      readout,
      series
        .slice(0, 6)
        .map((s) => pointText(s, position))
        .join(" \u00b7 "),
    );
  });
  node.addEventListener("pointerleave", () => fill(cursor));
  chart.mark = (save) => {
    const end = axis.place(save),
      start = axis.place(run.saves[save.since] ?? save);
    const span = end === null ? { width: 0 } : { x: x(start) - 1, width: x(end) - x(start) + 2 };
    dress(chosen, span, []);
  };
  if (run.chosen) chart.mark(run.chosen);
  return node;
}

function curvesLegend(run, chart) {
  const swatch = (...marks) => svg("svg", { width: 24, height: 10 }, marks);
  const restarts = Math.max(...chart.series.map((s) => s.restarts)),
    drawn = Math.max(...chart.series.map((s) => s.abandoned.length));
  return html(
    "div",
    { class: "legend" },
    chart.series.map((s, i) =>
      html(
        "span",
        {},
        swatch(svg("path", { class: "curve", d: "M0 5H24", ...seriesStyle(i) })),
        `${s.name}, from ${s.source}`,
        s.merged > 1 && ` (mean and range of every ${whole(s.merged)})`,
      ),
    ),
    restarts > 0 &&
      html(
        "span",
        {},
        swatch(svg("path", { class: "curve abandoned", d: "M0 5H24", ...seriesStyle(0) })),
        `faint: before the log went back (${counted(restarts, "time")}`,
        drawn < restarts ? `; the last ${drawn} are drawn)` : ")",
      ),
    linesOf(chart.series).some((line) => line.some((point) => point.broken)) &&
      html("span", {}, swatch(svg("rect", { class: "gap", width: 24, height: 10 })), "NaN or Inf"),
    run.surge?.grave &&
      chart.kind === "loss" &&
      chart.axis.place(run.surge.calm) !== null &&
      html(
        "span",
        {},
        swatch(svg("path", { class: "onset", d: "M0 5H24" })),
        "last save before the jump",
      ),
    !chart.whole &&
      chart.range.ceiling < chart.range.peak &&
      html("span", {}, `\u2191 cut off at the top; it peaks at ${figure(chart.range.peak)}`),
  );
}

function curvesFigure(run, settings, series, axis) {
  const range = valueRange(series),
    positive = range.low > 0 && range.low < range.peak;
  const logarithmic =
    positive && range.peak > 30 * (settings.kind === "rate" ? range.median : range.low);
  const chart = { ...settings, series, axis, range, logarithmic, whole: false };
  const plot = html("div"),
    readout = html("p", { class: "readout" });
  const draw = () => fill(plot, drawCurves(run, chart, readout), curvesLegend(run, chart));
  const setting = (label, key) =>
    checkbox(label, chart[key], (on) => {
      chart[key] = on;
      draw();
    });
  run.charts.push(draw);
  run.listeners.push((save) => chart.mark(save));
  return html(
    "div",
    { class: "figure", "data-kind": settings.kind },
    bar(
      html("h3", {}, settings.title),
      range.ceiling < range.peak && setting("show the peak", "whole"),
      positive && setting("log scale", "logarithmic"),
    ),
    plot,
    readout,
  );
}

/** It starts one interval before the first save, as the heat map does. */
function stepAxis(run, series) {
  const steps = run.bySteps ? run.dated.map((save) => save.step) : [];
  const lead = steps.length > 1 ? [Math.max(0, 2 * steps[0] - steps[1])] : [];
  const [low, high] = extent([
    ...lead,
    ...steps,
    ...linesOf(series).flatMap((line) => [line[0].first, line.at(-1).last]),
  ]);
  const place = (save) => (run.bySteps ? save.step : null);
  return { name: "step", low, high: Math.max(high, low + 1), place };
}

function logNotes(run) {
  return [
    run.logs.map((log) => [
      log.problem && html("p", {}, badge("error", "A log could not be read. "), code(log.problem)),
      log.skipped_lines > 0 &&
        aside(
          `${counted(log.skipped_lines, "line")} of ${run.shorten(log.path)} could not be parsed, or had no step.`,
        ),
    ]),
    run.has_more_curves && aside(`Only the first ${run.curves.length} curves are drawn.`),
  ];
}

function curvesSection(run) {
  const single = run.saves.length === 1,
    logged = KINDS.map(({ kind }) => loggedSeries(run, kind));
  if (single && run.curves.length + run.logs.length === 0) return null;
  const byStep = stepAxis(run, logged.flat());
  const bySave = { name: "save", low: 0, high: run.saves.length, place: (save) => save.index + 1 };
  const figures = KINDS.map((settings, i) => {
    const known = (s) =>
      logged[i].some((other) => settings.kind === "rate" || other.name === s.name);
    const saved = savedSeries(run, settings.kind).filter((s) => !known(s));
    const groups = run.bySteps
      ? [[logged[i].concat(saved), byStep]]
      : [
          [logged[i], byStep],
          [saved, bySave],
        ];
    const drawn = groups
      .filter(([series]) => series.length > 0)
      .map((group) => curvesFigure(run, settings, ...group));
    if (drawn.length > 0 || settings.kind === "gradient") return drawn;
    return html(
      "p",
      { class: "faint", "data-kind": settings.kind },
      `No ${settings.title.toLowerCase()} is recorded in the saves, or in a log.jsonl or metrics.csv beside them.`,
    );
  });
  return html("section", { id: "curves" }, html("h2", {}, "Training"), figures, logNotes(run));
}
