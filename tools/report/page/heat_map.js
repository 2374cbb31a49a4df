// How far each layer moved between saves. Rows and columns that do not fit share a cell, which
// shows the worst of them, so that nothing hides in a mean.

const MOST_BANDS = 60,
  HEAT_LEVELS = 10,
  LEAST_COLUMN_WIDTH = 3,
  LETTER_WIDTH = 6.7;
// In order of precedence; a number comes between "uncompared" and "new".
const STATES = new Map([
  ["absent", "not in this save"],
  ["uncompared", "nothing to compare with"],
  ["new", "new layer"],
  ["reshaped", "other tensors or shapes"],
  ["from-zero", "moved away from zero"],
  ["unread", "save not readable"],
  ["non-finite", "holds NaN or Inf"],
]);
const RANKS = new Map([...STATES.keys()].map((state, i) => [state, i]));
const rankOf = (value) => (typeof value === "number" ? 1.5 : RANKS.get(value));
const isWorse = (a, b) =>
  rankOf(a) === rankOf(b) ? typeof a === "number" && a > b : rankOf(a) > rankOf(b);
const cellText = (value, asFactor) =>
  typeof value !== "number"
    ? STATES.get(value)
    : asFactor
      ? `${figure(value)}\u00d7`
      : distance(value);

/** Splits items into at most `most` groups of neighbours. */
function split(items, most) {
  const size = Math.ceil(items.length / most);
  return Array.from({ length: Math.ceil(items.length / size) }, (_, i) =>
    items.slice(i * size, (i + 1) * size),
  );
}

/** For each column and band: the worst value, with the save and row that it comes from. */
function gatherCells(run, columns, bands, asFactor) {
  const bandOf = new Int32Array(run.layers.length).fill(-1),
    before = new Float64Array(run.layers.length);
  for (const [band, rows] of bands.entries()) for (const row of rows) bandOf[row] = band;
  return columns.map((saves) => {
    const cells = bands.map((rows) => ({ value: "absent", save: saves.at(-1), row: rows[0] }));
    for (const save of saves) {
      const offer = (cell, value, row) =>
        isWorse(value, cell.value) && Object.assign(cell, { value, save, row });
      if (save.problem) for (const cell of cells) offer(cell, "unread", cell.row);
      eachCell(save, (row, value) => {
        if (bandOf[row] < 0) return;
        const isNumber = typeof value === "number",
          earlier = before[row];
        before[row] = isNumber ? value : 0;
        offer(
          cells[bandOf[row]],
          !asFactor || !isNumber ? value : earlier > 0 ? value / earlier : "uncompared",
          row,
        );
      });
    }
    return cells;
  });
}

/** Logarithmic. It ends where a layer is replaced whole, and leaves the lowest few below it. */
function heatScale(cells, asFactor) {
  const values = Float64Array.from(
    cells
      .flat()
      .map((cell) => cell.value)
      .filter((v) => v > 0),
  ).sort();
  let low = asFactor ? 0.5 : (values[Math.floor(values.length * 0.02)] ?? 0.01),
    high = asFactor ? 16 : (values.at(-1) ?? 1);
  if (!asFactor) high = Math.max(Math.min(high, Math.max(1, 100 * low)), 4 * low);
  const level = (value) =>
    clamp(
      Math.floor((Math.log(value / low) / Math.log(high / low)) * HEAT_LEVELS),
      0,
      HEAT_LEVELS - 1,
    );
  return { low, high, level, used: values.length > 0 };
}

/** A layer that did not move at all is a dash, so that it differs from one that moved a little. */
function cellPaths(cells, scale, left, top, width, height) {
  const paths = new Map(),
    inset = height >= 10 && width >= 10 ? 1 : 0;
  for (const [i, column] of cells.entries())
    for (const [j, { value }] of column.entries()) {
      const key = value === 0 ? "still" : typeof value === "number" ? scale.level(value) : value;
      const x = (left + i * width).toFixed(1),
        end = (left + (i + 1) * width - inset).toFixed(1);
      const [y, tall] =
        value === 0 ? [top + (j + 0.5) * height - 1, 1] : [top + j * height, height - inset];
      paths.set(key, `${paths.get(key) ?? ""}M${x} ${y}H${end}v${tall}H${x}Z`);
    }
  return paths;
}

const cellStyle = (key) =>
  typeof key === "number"
    ? { class: "cells", style: `fill: var(--heat-${key})` }
    : { class: `cells ${key}`, style: key === "still" && "fill: var(--faint)" };

function heatLegend(keys, scale, asFactor, hasJumps) {
  const block = (key, x, width) =>
    svg("rect", {
      ...cellStyle(key),
      x,
      width,
      ...(key === "still" ? { y: 5, height: 2 } : { height: 12 }),
    });
  const ramp = Array.from({ length: HEAT_LEVELS }, (_, level) => block(level, 14 * level, 14));
  return html(
    "div",
    { class: "legend" },
    scale.used &&
      html(
        "span",
        {},
        "\u2264 ",
        cellText(scale.low, asFactor),
        svg("svg", { width: 14 * HEAT_LEVELS, height: 12 }, ramp),
        "\u2265 ",
        cellText(scale.high, asFactor),
      ),
    [["still", "did not move"], ...STATES]
      .filter(([state]) => keys.has(state))
      .map(([state, text]) =>
        html("span", {}, svg("svg", { width: 18, height: 12 }, block(state, 0, 18)), text),
      ),
    hasJumps &&
      html("span", {}, "\u25bc a layer jumped: it moved far more than in the saves before"),
  );
}

function bandLabel(run, rows, room, attributes, zoom) {
  const count = sum(rows, (row) => layersIn(run, row).length);
  const more = count > 1 ? ` +${whole(count - 1)}` : "";
  const [name] = layersIn(run, rows[0]);
  const fits = Math.floor(room / LETTER_WIDTH) - more.length;
  const text = (name.length > fits ? `\u2026${name.slice(1 - fits)}` : name) + more;
  const action = rows.length > 1 ? { class: "zoom", click: () => zoom(rows) } : { class: "layer" };
  return svg(
    "text",
    { ...attributes, ...action, "text-anchor": "end" },
    text,
    svg("title", {}, name),
  );
}

function columnLabels(run, columns, left, width, y) {
  const label = (save) =>
    !run.bySteps ? String(save.index + 1) : save.step === null ? "?" : whole(save.step);
  const room = 14 + 7 * extent(columns.map((saves) => label(saves.at(-1)).length))[1],
    every = Math.ceil(room / width);
  return [
    svg("text", { x: left - 24, y, "text-anchor": "end" }, run.bySteps ? "step" : "save"),
    columns.map(
      (saves, i) =>
        (i + 1) % every === 0 &&
        svg("text", { x: left + (i + 1) * width, y, "text-anchor": "end" }, label(saves.at(-1))),
    ),
  ];
}

function cellReadout(run, { value, save, row }, asFactor) {
  const since = run.saves[save.since];
  return [
    code(rowName(run, row)),
    ", ",
    since && `${moment(run, since)} to `,
    moment(run, save),
    ": ",
    html("b", {}, cellText(value, asFactor)),
  ];
}

function drawHeatMap(run, view, readout) {
  const bands = split(view.rows, MOST_BANDS),
    bandHeight = bands.length > 16 ? 14 : 22,
    top = 18;
  const bottom = top + bands.length * bandHeight;
  const { node, left, right, pointer } = chartFrame(run, bottom + 22, "How far each layer moved");
  const columns = split(run.saves, Math.floor((right - left) / LEAST_COLUMN_WIDTH)),
    width = (right - left) / columns.length;
  const cells = gatherCells(run, columns, bands, view.asFactor),
    scale = heatScale(cells, view.asFactor);
  const paths = cellPaths(cells, scale, left, top, width, bandHeight);
  const columnOf = (save) => Math.floor(save.index / columns[0].length);
  const chosen = svg("rect", {
    class: "chosen-column",
    y: top - 1,
    width,
    height: bottom - top + 1,
  });
  const jumps = columns.map(
    (saves, i) =>
      saves.some((save) => save.jumped_layers > 0) &&
      svg(
        "text",
        { class: "jump", x: left + (i + 0.5) * width, y: top - 6, "text-anchor": "middle" },
        "\u25bc",
      ),
  );
  fill(
    node,
    [...paths].map(([key, d]) => svg("path", { ...cellStyle(key), d })),
    bands.map((rows, i) =>
      bandLabel(
        run,
        rows,
        left - 8,
        { x: left - 8, y: top + (i + 0.5) * bandHeight + 4 },
        view.zoom,
      ),
    ),
    columnLabels(run, columns, left, width, bottom + 16),
    jumps,
    chosen,
  );
  const onCell = (act) => (event) => {
    const [x, y] = pointer(event),
      cell = cells[Math.floor((x - left) / width)]?.[Math.floor((y - top) / bandHeight)];
    if (cell) act(cell);
  };
  node.addEventListener(
    "pointermove",
    onCell((cell) => fill(readout, cellReadout(run, cell, view.asFactor))),
  );
  node.addEventListener(
    "click",
    onCell((cell) => run.choose(cell.save)),
  );
  view.mark = (save) => chosen.setAttribute("x", left + columnOf(save) * width);
  if (run.chosen) view.mark(run.chosen);
  const shared = bands[0].length * run.layers_per_row * columns[0].length > 1;
  return [
    node,
    heatLegend(paths, scale, view.asFactor, jumps.some(Boolean)),
    shared &&
      aside(
        `A cell shows the worst of up to ${counted(bands[0].length * run.layers_per_row, "layer")} in ` +
          `${counted(columns[0].length, "save")}.`,
        bands[0].length > 1 && " Click a row's name to open it.",
      ),
  ];
}

function heatMapSection(run) {
  if (run.saves.length < 2) return null;
  const title = html("h2", {}, "How far each layer moved");
  if (run.layers.length === 0)
    return html(
      "section",
      { id: "heat-map" },
      title,
      aside("No save has weights that could be read."),
    );
  const plot = html("div"),
    readout = html(
      "p",
      { class: "readout" },
      "Point at a cell to read it, and click to choose its save.",
    );
  const everyRow = Array.from(
    { length: Math.ceil(run.layers.length / run.layers_per_row) },
    (_, row) => row,
  );
  const view = { rows: everyRow, asFactor: false };
  const draw = () =>
    fill(
      plot,
      view.rows.length > 0 ? drawHeatMap(run, view, readout) : aside("No layer has that name."),
    );
  view.zoom = (rows) => {
    view.rows = rows;
    reset.hidden = rows.length === everyRow.length;
    draw();
  };
  const search = searchBox("Filter layers", "", (text) =>
    view.zoom(everyRow.filter((row) => layersIn(run, row).some((name) => name.includes(text)))),
  );
  function showAll() {
    search.value = "";
    view.zoom(everyRow);
  }
  const reset = html("button", { class: "control", hidden: true, click: showAll }, "All layers");
  const measure = menu("Measure", ["Distance", "Against its last move"], (choice) => {
    view.asFactor = choice === 1;
    draw();
  });
  run.charts.push(draw);
  run.listeners.push((save) => view.mark(save));
  return html(
    "section",
    { id: "heat-map" },
    bar(title, reset, search, measure),
    aside(
      "The distance from the save before, as a share of the layer's own size: \u2016after \u2212 before\u2016 / \u2016before\u2016.",
    ),
    plot,
    readout,
  );
}

/** The chosen column, in words. */
function movesSection(run, save) {
  const since = run.saves[save.since],
    moves = [];
  if (!since) return null;
  eachCell(save, (row, value) => moves.push({ row, value }));
  moves.sort((a, b) => isWorse(b.value, a.value) - isWorse(a.value, b.value));
  const kept = new Set(moves.map((move) => move.row)),
    gone = [];
  eachCell(since, (row) => kept.has(row) || gone.push({ row, value: "absent" }));
  const start = moment(run, since) === moment(run, save) ? since.name : moment(run, since);
  const columns = [
    ["Layer", "name", (move) => rowName(run, move.row)],
    ["Moved", "number", (move) => cellText(move.value)],
  ];
  return html(
    "section",
    { id: "moves" },
    html("h2", {}, `What moved most since ${start}`),
    gone.length > 0 &&
      aside(
        `${counted(gone.length, "layer")} of that save, such as `,
        code(rowName(run, gone[0].row)),
        ", cannot be found in this one.",
      ),
    table(columns, moves.concat(gone), 8),
  );
}
