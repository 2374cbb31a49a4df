// A card for each weight of the chosen save, a page of them at a time.

const isBroken = (weight) => weight.nan + weight.inf > 0;
const finiteCount = (weight) => sum(weight.histogram ?? [], (count) => count);
const magnitude = (weight) => (finiteCount(weight) > 0 ? Math.max(-weight.min, weight.max) : 0);
const WEIGHT_ORDERS = [
  ["In the file's order", () => 0],
  ["NaN and Inf first", (weight) => weight.nan + weight.inf],
  ["Largest values first", magnitude],
  ["Most bytes first", (weight) => weight.bytes],
];
// The same while saves change, so that one layer can be followed through the run.
const weightView = { filter: "", order: 0, logarithmic: false };

/** Any bin with members shows, so that a lone outlier can be seen. */
function histogramBars(counts) {
  const scale = weightView.logarithmic ? Math.log1p : (count) => count,
    tallest = scale(Math.max(...counts));
  const bars = counts.map((count, i) =>
    count > 0
      ? `M${10 * i} 46v-${Math.max(1.5, (46 * scale(count)) / tallest).toFixed(1)}h9V46Z`
      : "",
  );
  const label = `Elements in ${counts.length} equal bins: ${counts.join(" ")}`;
  return svg(
    "svg",
    {
      viewBox: `0 0 ${10 * counts.length - 1} 46`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": label,
    },
    svg("title", {}, label),
    svg("path", { d: bars.join("") }),
  );
}

function weightNumbers(weight) {
  const finite = finiteCount(weight);
  if (finite === 0)
    return aside(
      isBroken(weight) ? "No finite number is left." : "It holds no numbers that can be read.",
    );
  if (weight.min === weight.max && weight.histogram[0] === finite)
    return aside(
      finite > 1 ? `Every ${isBroken(weight) ? "finite " : ""}element is ` : "Its value is ",
      figure(weight.min, 6),
      ".",
    );
  return [
    histogramBars(weight.histogram),
    html(
      "p",
      { class: "faint ends" },
      html("span", {}, figure(weight.min)),
      html("span", {}, figure(weight.max)),
    ),
    html(
      "p",
      {},
      `mean ${figure(weight.mean)}, std ${figure(weight.deviation)}`,
      weight.zeros > finite / 1000 && `, ${percent(weight.zeros / finite)} zeros`,
    ),
  ];
}

function weightCard(weight) {
  const faults = [
    weight.nan > 0 && `${whole(weight.nan)} NaN`,
    weight.inf > 0 && `${whole(weight.inf)} Inf`,
  ];
  return html(
    "div",
    { class: isBroken(weight) ? "card error" : "card" },
    html("p", { class: "name" }, weight.name),
    aside(`${weight.dtype} [${weight.shape.join(", ")}]`),
    isBroken(weight) && html("p", {}, badge("error", faults.filter(Boolean).join(", "))),
    weightNumbers(weight),
  );
}

function missingHistograms(run, save) {
  const kept = run.saves.filter((other) => other.hasHistograms),
    away = (other) => Math.abs(other.index - save.index);
  const nearest = kept.reduce((a, b) => (away(b) <= away(a) ? b : a));
  return aside(
    `To stay small, the page has histograms of ${whole(kept.length)} of the ${whole(run.saves.length)} saves. The nearest is `,
    link(() => run.choose(nearest), nearest.name),
    ". Run ckpt report on this save alone for its own.",
  );
}

function histogramsSection(run, save, weights) {
  if (!save.layers) return null;
  const title = html("h2", {}, "Histograms of the weights"),
    list = html("div");
  if (!weights) return html("section", { id: "histograms" }, title, missingHistograms(run, save));
  function draw() {
    const key = WEIGHT_ORDERS[weightView.order][1],
      cards = html("div", { class: "cards" });
    const shown = weights
      .filter((weight) => weight.name.includes(weightView.filter))
      .map((weight) => [key(weight), weight])
      .sort((a, b) => b[0] - a[0])
      .map(([, weight]) => weight);
    fill(
      list,
      cards,
      shown.length > 0 ? paged(cards, shown, 24, weightCard) : aside("No weight has that name."),
    );
  }
  const set = (key) => (value) => {
    weightView[key] = value;
    draw();
  };
  const order = menu(
    "Order",
    WEIGHT_ORDERS.map(([text]) => text),
    set("order"),
  );
  order.selectedIndex = weightView.order;
  draw();
  const broken = weights.filter(isBroken).length;
  return html(
    "section",
    { id: "histograms" },
    bar(
      title,
      checkbox("log scale", weightView.logarithmic, set("logarithmic")),
      searchBox("Filter weights", weightView.filter, set("filter")),
      order,
    ),
    aside(
      `${counted(weights.length, "tensor")} in ${counted(save.layers, "layer")}. `,
      broken > 0 && badge("error", `${whole(broken)} with NaN or Inf.`),
    ),
    list,
  );
}
