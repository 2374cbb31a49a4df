// The page's blocks of JSON, each parsed when it is first needed.

const blocks = new Map();
for (const block of document.querySelectorAll("script[data-part]")) {
  const { part, run = "", save = "" } = block.dataset;
  blocks.set(`${part} ${run} ${save}`, block);
}
const blockOf = (part, run = "", save = "") => blocks.get(`${part} ${run} ${save}`);
const parse = (block) => block && JSON.parse(block.textContent);
const about = parse(blockOf("about"));

function loadRun(number) {
  const run = { ...parse(blockOf("run", number)), number, saves: [], listeners: [] };
  const prefix = run.folder.replace(/\/?$/, "/");
  run.shorten = (path) => (path.startsWith(prefix) ? path.slice(prefix.length) : path);
  for (let index = 0; blockOf("save", number, index); index++) {
    const block = blockOf("save", number, index);
    const save = { findings: [], readings: [], cells: [], ...parse(block), index };
    save.name = run.shorten(save.path);
    save.hasHistograms = Boolean(blockOf("weights", number, index));
    run.saves.push(save);
  }
  run.saveAt = (path) => run.saves.find((save) => save.path === path);
  run.dated = run.saves.slice(0, run.dated_count);
  // Some scripts count their step within the epoch.
  run.bySteps =
    run.dated.length > 0 &&
    run.dated.every(
      (save, i) => save.step !== null && (i === 0 || save.step >= run.dated[i - 1].step),
    );
  run.surge = describeSurge(run);
  run.labelWidth =
    10 +
    LETTER_WIDTH *
      (extent(run.layers.map((name) => name.length))[1] + (run.layers.length > MOST_BANDS ? 7 : 0));
  /** Parts of the page follow the chosen save by adding a listener. */
  run.choose = (save) => {
    run.chosen = save;
    for (const listener of run.listeners) listener(save);
  };
  return run;
}

function loadWeights(run, save) {
  return parse(blockOf("weights", run.number, save.index))?.map(
    ([
      name,
      dtype,
      shape,
      bytes,
      min,
      max,
      mean,
      deviation,
      zeros,
      nan = 0,
      inf = 0,
      histogram,
    ]) => ({ name, dtype, shape, bytes, min, max, mean, deviation, zeros, nan, inf, histogram }),
  );
}

function eachCell(save, visit) {
  for (const stretch of save.cells)
    for (let i = 1; i < stretch.length; i++) visit(stretch[0] + i - 1, stretch[i]);
}

/** In a very large run, a row of the heat map stands for several layers. */
const layersIn = (run, row) =>
  run.layers.slice(row * run.layers_per_row, (row + 1) * run.layers_per_row);

function rowName(run, row) {
  const [first, ...others] = layersIn(run, row);
  return first + (others.length > 0 ? ` (+${others.length})` : "");
}

function moment(run, save) {
  const step =
    save.step !== null && `step ${whole(save.step)}${save.step_from_name ? " by its name" : ""}`;
  const epoch = save.epoch !== null && !run.bySteps && `epoch ${whole(save.epoch)}`;
  return [epoch, step].filter(Boolean).join(", ") || save.name;
}

const saveLink = (run, save, text = save.name) =>
  link(() => {
    run.choose(save);
    document.getElementById("save").scrollIntoView();
  }, text);
