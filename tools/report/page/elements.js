// Elements and numbers. Text from files reaches the page through `fill` alone, as text nodes.

/** Spells out the characters that would hide or reorder text. */
const visible = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => {
    const digits = character.codePointAt(0).toString(16);
    return digits.length > 4 ? `\\U${digits.padStart(8, "0")}` : `\\u${digits.padStart(4, "0")}`;
  });

/** Replaces a node's children. Lists are flattened; null, undefined and false are left out. */
function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity))
    if (child != null && child !== false)
      node.append(child instanceof Node ? child : visible(child));
  return node;
}

/** An attribute whose value is a function is a listener for the event of that name. */
function dress(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes))
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  return fill(node, children);
}

const html = (tag, attributes = {}, ...children) =>
  dress(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const code = (text) => html("code", {}, text);
const aside = (...text) => html("p", { class: "faint" }, text);
const link = (click, ...text) => html("button", { class: "link", click }, text);
const bar = (...children) => html("div", { class: "bar" }, children);

const SIGNS = { good: "\u2713", note: "\u2022", warning: "\u25b2", error: "\u2715" };
const badge = (tone, ...text) =>
  html("span", { class: `badge ${tone}` }, SIGNS[tone], "\u00a0", text);

function checkbox(label, checked, change) {
  const input = html("input", { type: "checkbox", checked, change: () => change(input.checked) });
  return html("label", { class: "control" }, input, " ", label);
}

function menu(label, choices, change) {
  const node = html(
    "select",
    { class: "control", "aria-label": label, change: () => change(node.selectedIndex) },
    choices.map((text) => html("option", {}, text)),
  );
  return node;
}

function searchBox(label, value, change) {
  const attributes = { type: "search", class: "control", placeholder: label, "aria-label": label };
  const node = html("input", { ...attributes, value, input: () => change(node.value) });
  return node;
}

/** Fills `list` a page at a time, and returns the line that offers more. */
function paged(list, items, size, render) {
  const line = html("p", { class: "more faint" });
  let shown = 0;
  function showMore() {
    const end = items.length - shown <= size * 1.3 ? items.length : shown + size;
    for (; shown < end; shown++) list.append(render(items[shown]));
    size *= 2;
    line.hidden = shown >= items.length;
    const button = html("button", { class: "control", click: showMore }, "Show more");
    fill(line, `${whole(shown)} of ${whole(items.length)} shown. `, button);
  }
  showMore();
  return line;
}

/** `columns` holds a heading, a class and a function from an item to its cell. */
function table(columns, items, size, attributesOf = () => ({})) {
  const body = html("tbody");
  const row = (item) =>
    html(
      "tr",
      attributesOf(item),
      columns.map(([, style, cell]) => html("td", { class: style }, cell(item))),
    );
  const head = html(
    "tr",
    {},
    columns.map(([title, style]) => html("th", { class: style }, title)),
  );
  return html(
    "div",
    {},
    html("table", {}, html("thead", {}, head), body),
    paged(body, items, size, row),
  );
}

const wholeFormat = new Intl.NumberFormat("en");
const whole = (count) => wholeFormat.format(count);
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** JSON has strings for what is not finite. */
function figure(value, digits = 3) {
  if (typeof value === "string") return { nan: "NaN", inf: "Inf", "-inf": "-Inf" }[value];
  const size = Math.abs(value),
    rounded = Number(value.toPrecision(digits));
  return size === 0 || (size >= 1e-3 && size < 1e5)
    ? String(rounded)
    : rounded.toExponential().replace("+", "");
}

const percent = (share) => `${figure(100 * share)}%`;

const distance = (share) => (share < 10 ? percent(share) : `${figure(share)}\u00d7 its size`);

function byteSize(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${figure(bytes)} ${units[unit]}`;
}

const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function extent(values) {
  let low = Infinity,
    high = -Infinity;
  for (const value of values) {
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

/** The curves and the heat map share their margins, so that evenly spaced saves line up. */
function chartFrame(run, height, label) {
  const width = run.chartWidth(),
    right = width - 8;
  const left = Math.round(clamp(run.labelWidth, 72, Math.min(width * 0.3, 280)));
  const node = svg("svg", {
    class: "chart",
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": label,
  });
  function pointer(event) {
    const box = node.getBoundingClientRect(),
      scale = width / box.width;
    return [(event.clientX - box.left) * scale, (event.clientY - box.top) * scale];
  }
  return { node, left, right, pointer };
}
