// Verdicts and findings: of the run, and of one save.

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const passes = (save) => save.verdict !== undefined && !save.fails;
const wordsOf = (save) => save.verdict_words ?? "could not be read";

function toneOf(save) {
  if (!passes(save)) return "error";
  return save.findings.some((finding) => finding.severity === "warning") ? "warning" : "good";
}

/** One loss, with its value at each of the saves: from the first log that spans them, or their own. */
function lossAt(run, saves) {
  const spans = (curve, { step }) =>
    step !== null && curve.points[0][0] <= step && step <= curve.last_step + 1;
  const curve =
    run.bySteps &&
    run.curves.find((c) => c.kind === "loss" && saves.every((save) => spans(c, save)));
  const logged = (save) => curve.points.findLast(([step]) => step <= save.step)[1];
  if (curve) return { name: curve.name, values: saves.map(logged) };
  const name = saves[0].readings.find((reading) => reading.kind === "loss")?.name;
  const own = (save) => save.readings.find((reading) => reading.name === name)?.value;
  return { name, values: saves.map(own) };
}

/** A jump alone is no harm: a run that leaves a plateau has one too. */
function describeSurge(run) {
  if (!run.onset) return null;
  const calm = run.saveAt(run.onset.since),
    loss = lossAt(run, [calm, run.saveAt(run.largest_jump.path)]);
  const [before, after] = loss.values;
  const hasLoss = typeof before === "number" && after !== undefined;
  const doubled = hasLoss && !(after <= before + Math.abs(before));
  const grave = run.onset_ends_in_nan || doubled || run.largest_jump.moved >= (hasLoss ? 10 : 1);
  return { calm, grave, loss: hasLoss && (doubled || !grave) && loss };
}

/** The first loss that is not finite: among those that stand, or that a restart went over again. */
function firstBadLoss(run, redone) {
  const bad = [];
  for (const curve of run.curves.filter((c) => c.kind === "loss"))
    for (const trace of [curve, ...curve.abandoned]) {
      const step = trace.first_non_finite;
      if (step !== null && redone === (trace !== curve && step <= curve.last_step))
        bad.push({ name: curve.name, step });
    }
  return bad.sort((a, b) => a.step - b.step)[0];
}

function lossItems(run) {
  const item = (title, bad) =>
    bad && [html("b", {}, title), code(bad.name), ` at step ${whole(bad.step)}.`];
  return [
    item("First NaN or Inf in the log: ", firstBadLoss(run, false)),
    item("NaN or Inf before the log went back: ", firstBadLoss(run, true)),
  ];
}

function eventItems(run) {
  const items = [],
    { onset, largest_jump: largest, first_non_finite: broken, surge } = run;
  const at = (path) => saveLink(run, run.saveAt(path), moment(run, run.saveAt(path)));
  const others = (event) => (event.layers > 1 ? counted(event.layers - 1, "other layer") : "");
  const move = (jump) => [
    code(jump.layer),
    ` moved by ${distance(jump.moved)}, ${figure(jump.factor, 2)} times as far as in the saves before`,
  ];
  if (onset)
    items.push([
      html("b", {}, surge.grave ? "Where it seems to begin: " : "Largest jump: "),
      "between ",
      at(onset.since),
      " and ",
      at(onset.path),
      ", ",
      move(onset),
      others(onset) && `, and ${others(onset)} jumped too`,
      ". ",
      largest.path !== onset.path && ["By ", at(largest.path), ", ", move(largest), ". "],
      surge.loss && [
        code(surge.loss.name),
        ` went from ${surge.loss.values.map((value) => figure(value)).join(" to ")}.`,
      ],
    ]);
  items.push(...lossItems(run));
  if (broken)
    items.push([
      html("b", {}, "First NaN or Inf in the weights: "),
      at(broken.path),
      ", in ",
      code(broken.layer),
      others(broken) && ` and ${others(broken)}`,
      ".",
    ]);
  return items;
}

/** A save can pass `check` with huge but finite weights, so the last before a jump is named too. */
function resumeItem(run) {
  const resumes = (save) => passes(save) && save.verdict.startsWith("resumes");
  if (!run.saves.some(resumes)) return html("b", {}, "No save both passes and can resume.");
  const resumable = run.dated.filter(resumes);
  const newest = resumable.at(-1);
  if (!newest) return null;
  const limit = run.surge?.grave ? run.surge.calm.index : Infinity;
  const calm = newest.index > limit && resumable.findLast((save) => save.index <= limit);
  return [
    html("b", {}, "Newest save that passes and can resume: "),
    saveLink(run, newest),
    ".",
    calm && [" The last before the jump is ", saveLink(run, calm), "."],
  ];
}

/** An item for each rule that fails saves, with the first few of those. */
function failureItems(run) {
  const savesByRule = new Map();
  for (const save of run.saves.filter((save) => !passes(save))) {
    const rule = save.findings[0]?.rule ?? "could not be read";
    if (!savesByRule.has(rule)) savesByRule.set(rule, []);
    savesByRule.get(rule).push(save);
  }
  return [...savesByRule].map(([rule, saves]) => [
    html("b", {}, "Failing, ", rule, ": "),
    saves.slice(0, 3).map((save, i) => [i > 0 && ", ", saveLink(run, save)]),
    saves.length > 3 && ` and ${whole(saves.length - 3)} more`,
    ".",
  ]);
}

function runBanner(run) {
  const total = run.saves.length,
    failed = run.saves.filter((save) => save.fails).length;
  const unread = run.saves.filter((save) => save.verdict === undefined).length;
  const warned = run.saves.filter((save) => toneOf(save) === "warning").length;
  const undated = total - run.dated.length;
  const alarm = run.surge?.grave
    ? "the run seems to diverge"
    : firstBadLoss(run, false) && "the loss was not always finite";
  const checked =
    [
      failed > 0 &&
        `${whole(failed)} of ${whole(total)} saves ${failed === 1 ? "fails" : "fail"} the check`,
      unread > 0 && `${counted(unread, "save")} could not be read`,
    ]
      .filter(Boolean)
      .join(", and ") ||
    `All ${whole(total)} saves pass the check` +
      (warned > 0 ? `, ${whole(warned)} with warnings` : "");
  const headline = checked + (alarm ? `, ${failed + unread > 0 ? "and" : "but"} ${alarm}` : "");
  const tone = failed + unread > 0 ? "error" : warned > 0 || alarm ? "warning" : "good";
  const items = [
    ...eventItems(run),
    ...failureItems(run),
    resumeItem(run),
    undated > 0 &&
      `No step or epoch could be read from ${counted(undated, "save")}, listed ` +
        (undated < total ? "last and not compared with the others." : "in order of name."),
  ];
  return html(
    "section",
    { id: "summary", class: `banner ${tone}` },
    html("h2", {}, badge(tone, headline)),
    html(
      "ul",
      {},
      items.filter(Boolean).map((item) => html("li", {}, item)),
    ),
  );
}

function savesSection(run) {
  const rules = (save) =>
    [...new Set(save.findings.filter((f) => f.severity !== "note").map((f) => f.rule))].join(", ");
  const counter = (key) => (save) => (save[key] === null ? "?" : whole(save[key]));
  const columns = [
    !run.bySteps && ["Epoch", "number", counter("epoch")],
    ["Step", "number", (save) => [save.step_from_name && "by its name, ", counter("step")(save)]],
    ["Save", "name", (save) => saveLink(run, save)],
    ["Verdict", null, (save) => badge(toneOf(save), wordsOf(save).split(":")[0])],
    ["Errors and warnings", "wide name", rules],
    ["Size", "wide number", (save) => (save.bytes === undefined ? "?" : byteSize(save.bytes))],
  ].filter(Boolean);
  const list = html("div"),
    failing = run.saves.filter((save) => !passes(save));
  const newestFirst = [...run.dated].reverse().concat(run.saves.slice(run.dated.length));
  const marks = (save) => ({
    "data-save": save.index,
    "aria-current": String(save === run.chosen),
  });
  const show = (onlyFailing) =>
    fill(
      list,
      table(
        columns,
        newestFirst.filter((save) => !onlyFailing || !passes(save)),
        10,
        marks,
      ),
    );
  show(false);
  run.listeners.push((save) => {
    for (const row of list.querySelectorAll("[data-save]"))
      row.setAttribute("aria-current", Number(row.dataset.save) === save.index);
  });
  const filter = failing.length > 0 && checkbox("only those that fail", false, show);
  return html("section", { id: "saves" }, bar(html("h2", {}, "Saves"), filter), list);
}

function fixLine({ fix: command, fix_is_lossy: lossy }) {
  const copy = (event) =>
    navigator.clipboard.writeText(command).then(() => fill(event.target, "Copied"));
  const button = navigator.clipboard && html("button", { class: "control", click: copy }, "Copy");
  return html(
    "div",
    { class: "fix" },
    html("b", {}, lossy ? "Fix (lossy)" : "Fix"),
    code(command),
    button,
  );
}

/** The rules' advice sets commands in backticks. */
const withCommands = (text) => text.split("`").map((piece, i) => (i % 2 ? code(piece) : piece));

function findingBlock(finding) {
  const unnamed = finding.globals?.filter((name) => !finding.message.includes(name)) ?? [];
  const place = (path) => code(path.join("/")),
    unlisted = finding.count - 1 - finding.more_paths.length;
  const more =
    finding.count > 1 &&
    html(
      "details",
      { class: "faint" },
      html("summary", {}, `and ${whole(finding.count - 1)} more like it`),
      finding.more_paths.map((path) => html("div", {}, place(path))),
      unlisted > 0 && `and ${whole(unlisted)} others`,
    );
  return html(
    "div",
    { class: `finding ${finding.severity}` },
    html(
      "h3",
      {},
      badge(finding.severity, finding.severity),
      " ",
      finding.rule,
      finding.path.length > 0 && [" at ", place(finding.path)],
    ),
    html("p", {}, finding.message),
    unnamed.length > 0 &&
      aside(
        "It also names ",
        code(unnamed.slice(0, 50).join(", ")),
        unnamed.length > 50 && ` and ${whole(unnamed.length - 50)} more`,
      ),
    more,
    finding.fix && fixLine(finding),
    finding.severity !== "note" && aside(withCommands(finding.advice)),
  );
}

function saveVerdict(run, save) {
  const tone = toneOf(save),
    findings = html("div");
  const aliases = about.aliases.filter((_, i) => i % 2 === 0 && about.aliases[i + 1] === save.path);
  return [
    html(
      "section",
      { id: "verdict", class: `banner ${tone}` },
      html("h2", {}, badge(tone, capitalised(wordsOf(save)))),
      run.saves.length > 1 && html("p", {}, code(save.path)),
      about.runtime && html("p", {}, "Checked for ", code(about.runtime), "."),
      aliases.length > 0 && html("p", {}, "The same file as ", code(aliases.join(", "))),
      save.reasons?.map((reason) => html("p", {}, `${capitalised(reason)}.`)),
      save.fails &&
        save.findings[0].severity === "warning" &&
        html("p", {}, "It fails under --strict."),
      passes(save) &&
        html(
          "p",
          {},
          save.findings.length === 0 && "No findings. ",
          save.verified
            ? "Every stored byte matches its checksum."
            : "It lacks checksums, wholly or in part, so flipped bits could go unseen.",
        ),
      passes(save) &&
        run.surge?.grave &&
        save.index > run.surge.calm.index &&
        save.index < run.dated.length &&
        html(
          "p",
          {},
          badge(
            "warning",
            `It was saved after the run began to jump, at ${moment(run, run.surge.calm)}.`,
          ),
        ),
      save.problem && html("p", {}, "Its weights are not shown. ", code(save.problem)),
      save.uncompared &&
        html("p", {}, "It was not compared with the save before. ", code(save.uncompared)),
    ),
    save.findings.length > 0 &&
      html(
        "section",
        { id: "findings" },
        html("h2", {}, "Findings"),
        findings,
        paged(findings, save.findings, 20, findingBlock),
      ),
  ];
}
