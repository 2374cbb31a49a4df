// Puts the page together: the run first, then the chosen save.

const main = document.querySelector("main");

const hasFailure = ({ passing, saves }) => passing < saves;
const runName = ({ folder, series }) => (series ? `${folder}/${series}` : folder);
const runLabel = (run) =>
  `${SIGNS[hasFailure(run) ? "error" : "good"]} ${runName(run)}: ${run.passing} of ${run.saves} pass` +
  (run.jumps ? ", and a layer jumps" : "");

function pageHeader(run, newest, title) {
  const single = run.saves.length === 1,
    known = newest.format ? newest : run.saves.findLast((save) => save.format);
  const facts = [
    known && known.framework !== "unknown" && `${known.framework} ${known.version}`.trim(),
    !single && counted(run.saves.length, "save"),
    run.dated.length > 0 &&
      [...new Set([run.dated[0], newest].map((save) => moment(run, save)))].join(" to "),
    known?.parameters > 0 && counted(known.parameters, "parameter"),
    known &&
      byteSize(sum(run.saves, (save) => save.bytes ?? 0)) +
        (run.saves.every((save) => save.format) ? "" : " in the saves that open"),
    single &&
      newest.readings.map(
        ({ kind, name, value }) =>
          `${kind === "rate" ? `rate of ${name}` : name} ${figure(value, 4)}`,
      ),
  ];
  const tally = (test, what) =>
    about.runs.some(test) && `${what} in ${whole(about.runs.filter(test).length)} of them. `;
  const runs = about.runs.length > 1 && menu("Run", about.runs.map(runLabel), showRun);
  if (runs) runs.selectedIndex = run.number;
  return html(
    "header",
    {},
    aside("ckpt report"),
    html("h1", {}, title),
    aside(facts.flat().filter(Boolean).join(" \u00b7 ")),
    runs &&
      bar(
        runs,
        aside(
          `Run ${run.number + 1} of ${about.runs.length}. `,
          tally(hasFailure, "A save does not pass"),
          tally((other) => other.jumps, "A layer jumps"),
          "Folders whose steps overlap, and series of files saved side by side, are shown apart.",
        ),
      ),
  );
}

function pageFooter() {
  return html(
    "footer",
    {},
    `Made by ckpt ${about.version}, without running any code in the files.`,
    about.runtime && ` Checked for ${about.runtime}.`,
    about.strict && " Warnings count as failures.",
    about.ignored.length > 0 && ` Rules ignored: ${about.ignored.join(", ")}.`,
    about.allowed.length > 0 && ` Trusted: ${about.allowed.join(", ")}.`,
  );
}

function savePicker(run) {
  const label = (save) =>
    `${SIGNS[toneOf(save)]} ${[...new Set([save.name, moment(run, save)])].join(", ")}`;
  const list = menu("Save", run.saves.map(label), (index) => run.choose(run.saves[index]));
  const stepper = (name, sign, by) =>
    html(
      "button",
      { "aria-label": name, click: () => run.choose(run.saves[run.chosen.index + by]) },
      sign,
    );
  const earlier = stepper("Earlier save", "\u2190", -1),
    later = stepper("Later save", "\u2192", 1);
  run.listeners.push((save) => {
    list.selectedIndex = save.index;
    earlier.disabled = save.index === 0;
    later.disabled = save.index === run.saves.length - 1;
  });
  return html("div", { id: "picker" }, html("b", {}, "One save"), list, earlier, later);
}

/** The save that a reader wants first: where the run broke, or else its newest. */
function firstChoice(run, newest) {
  const onset = run.first_non_finite;
  return onset && !passes(newest) ? run.saveAt(onset.path) : newest;
}

function showRun(number) {
  const run = loadRun(number),
    single = run.saves.length === 1,
    newest = run.dated.at(-1) ?? run.saves.at(-1);
  const title = single ? newest.path : runName(run) === "." ? "This folder's run" : runName(run);
  const verdict = html("div"),
    details = html("div");
  let drawnWidth;
  run.charts = [];
  run.chartWidth = () => Math.max(240, main.querySelector("section > h2").clientWidth);
  run.listeners.push((save) => {
    const weights = loadWeights(run, save);
    fill(verdict, saveVerdict(run, save));
    fill(
      details,
      movesSection(run, save),
      bytesSection(save, weights),
      histogramsSection(run, save, weights),
    );
  });
  document.title = visible(`${title} \u00b7 ckpt report`);
  fill(
    main,
    pageHeader(run, newest, title),
    single
      ? [verdict, curvesSection(run), details]
      : [
          runBanner(run),
          curvesSection(run),
          heatMapSection(run),
          savesSection(run),
          html("div", { id: "save" }, savePicker(run), verdict, details),
        ],
    pageFooter(),
  );
  window.onresize = () => {
    if (run.charts.length === 0 || drawnWidth === run.chartWidth()) return;
    drawnWidth = run.chartWidth();
    for (const draw of run.charts) draw();
  };
  window.onresize();
  run.choose(firstChoice(run, newest));
}

// Many runs may be given. The first that has a failing save is the one to see.
showRun(Math.max(0, about.runs.findIndex(hasFailure)));
