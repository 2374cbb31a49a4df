// Where a save's bytes go: by role, and within the weights.

function shareTable(heading, entries) {
  const total = sum(entries, ([, bytes]) => bytes);
  const columns = [
    [heading, "name", ([name]) => name],
    ["Size", "number", ([, bytes]) => byteSize(bytes)],
    [
      "Share",
      "number",
      ([, bytes]) => (bytes < total / 1000 ? "<0.1%" : `${((100 * bytes) / total).toFixed(1)}%`),
    ],
    ["", "share", ([, bytes]) => html("div", { style: `width: ${(100 * bytes) / total}%` })],
  ];
  return table(
    columns,
    entries.filter(([, bytes]) => bytes > 0).sort((a, b) => b[1] - a[1]),
    8,
  );
}

function bytesBy(weights, groupOf) {
  const groups = new Map();
  for (const weight of weights) {
    const group = groupOf(weight);
    groups.set(group, (groups.get(group) ?? 0) + weight.bytes);
  }
  return [...groups];
}

/** Numbered blocks count together: blocks.0.mlp.weight and blocks.1.mlp.bias are blocks.*.mlp. */
const familyOf = ({ name }) => name.replace(/\.[^.]*$/, "").replace(/(^|\.)\d+(?=\.)/g, "$1*");

function bytesSection(save, weights) {
  if (!save.parts) return null;
  const stored = weights?.filter((weight) => weight.bytes > 0) ?? [];
  const types = bytesBy(stored, (weight) => weight.dtype).map(
    ([dtype, bytes]) => `${byteSize(bytes)} of ${dtype}`,
  );
  return html(
    "section",
    { id: "bytes" },
    html("h2", {}, "Where the bytes go"),
    html(
      "div",
      { class: "columns" },
      shareTable("Role", Object.entries(save.parts)),
      stored.length > 0 && shareTable("Weights, by layer", bytesBy(stored, familyOf)),
    ),
    aside(
      `${byteSize(save.bytes)} on disk${save.deflated ? ", compressed" : ""}, as ${save.format}. `,
      types.length > 0 && `The weights are ${types.join(", ")}. Tied tensors count once.`,
    ),
  );
}
