// The charts of the largest changes and of the machine's health.

const MARKS = {
  slower: { color: ORANGE, symbol: "triangle-right" },
  faster: { color: BLUE, symbol: "triangle-left" },
  same: { color: GREY, symbol: "circle" },
  inconclusive: { color: GREY, symbol: "circle-open" },
  accepted: { color: GREEN, symbol: "square" },
};
const MOST_CHANGES = 15; // A choice: about one screen.
const ROUND_CHANGES = [1, 2, 0.5, 10, 0.1, 100, 0.01, 4, 0.25, 1.5, 1.2, 0.8, 1.1, 0.9, 0.7, 1.3, 0.6, 1.05, 0.95]; // The roundest come first.

/** @typedef {Case & {ratio: number}} ComparedCase */

/** Choose the changes to show. The decided ones come before any that may be noise. @param {Case[]} cases */
function largestChanges(cases) {
  const compared = /** @type {ComparedCase[]} */ (cases.filter((item) => known(item.ratio)));
  compared.sort((first, second) => sizeOfChange(second.ratio) - sizeOfChange(first.ratio));
  const isDecided = (/** @type {Case} */ item) => ["slower", "faster", "accepted"].includes(item.verdict);
  return [...compared.filter(isDecided), ...compared.filter((item) => !isDecided(item))].slice(0, MOST_CHANGES);
}

/** @param {ComparedCase[]} cases @param {number} width */
function changeAxis(cases, width) {
  // An interval from very few processes can be endless, and must not squash the others.
  const low = Math.min(0.93, ...cases.map((item) => Math.max(item.low ?? item.ratio, item.ratio / 1.5))) / 1.02;
  const high = Math.max(1.07, ...cases.map((item) => Math.min(item.high ?? item.ratio, item.ratio * 1.5))) * 1.02;
  const textOf = (/** @type {number} */ ratio) => (ratio === 1 ? "0" : change(ratio).replace(".0", ""));
  return numberAxis({ low, high, isLog: true, width }, ROUND_CHANGES, textOf);
}

/** Put each name above its row of a chart, since an id is too long to stand beside it. @param {string[][]} names */
function rowLabels(names) {
  const annotations = names.map((lines, row) => ({
    text: asLabel(lines),
    xref: "paper",
    x: 0,
    xanchor: "left",
    y: row,
    yanchor: "bottom",
    yshift: 6,
    align: "left",
    showarrow: false,
    bgcolor: "#fff",
    borderpad: 0,
  }));
  return { annotations, rowHeight: 24 + LINE_HEIGHT * Math.max(...names.map((lines) => lines.length)) };
}

/** @param {ComparedCase[]} cases */
function drawLargest(cases) {
  const traces = Object.entries(MARKS).flatMap(([verdict, mark]) => {
    const items = cases.filter((item) => item.verdict === verdict);
    if (!items.length) return [];
    const reach = (/** @type {"low" | "high"} */ end) => items.map((item) => Math.abs((item[end] ?? item.ratio) - item.ratio));
    return {
      name: verdict,
      x: items.map((item) => item.ratio),
      y: items.map((item) => cases.indexOf(item)),
      customdata: items.map((item) => item.id),
      error_x: { array: reach("high"), arrayminus: reach("low"), symmetric: false, color: mark.color, width: 0 },
      mode: "markers",
      marker: { ...mark, size: 11 },
      text: items.map((item) => paragraph(change(item.ratio), interval(item) && `(${interval(item)})`)),
      hoverinfo: "text",
    };
  });
  const margin = { l: 16, b: 28 };
  const width = byId("largest").clientWidth - margin.l - MARGIN.r;
  const names = cases.map((item) => wrapped(`${item.id}: ${change(item.ratio)}`, width - 4));
  const { annotations, rowHeight } = rowLabels(names);
  draw("largest", traces, {
    height: MARGIN.t + margin.b + (cases.length + 0.3) * rowHeight,
    margin,
    xaxis: changeAxis(cases, width),
    yaxis: { visible: false, range: [cases.length - 0.7, -1] },
    shapes: [{ type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, line: { color: GREY, width: 1 }, layer: "below" }],
    annotations,
  });
}

/** @param {View} view @param {Case[]} cases */
function showLargest(view, cases) {
  const largest = largestChanges(cases);
  showPart("largest-section", view.cases.some((item) => known(item.ratio)), () => drawIfAny("largest", largest, () => drawLargest(largest)));
}

const MOST_MARKERS = 60; // A choice: more markers would hide their line.

/** @param {View} view */
function drawHealth(view) {
  const traces = view.health.map(({ name, ratios }, index) => ({
    name,
    y: ratios.map((ratio) => (known(ratio) ? ratio - 1 : null)),
    text: ratios.map((ratio, run) => asLabel([view.runs[run], change(ratio)])),
    hoverinfo: "text",
    mode: ratios.length > MOST_MARKERS ? "lines" : "lines+markers",
    ...lineStyle(index),
  }));
  const { axis, annotations, height } = runAxis(view.runs, plotWidth("health"));
  draw("health", traces, { height: 240, margin: { b: height }, xaxis: axis, yaxis: { tickformat: "+.1~%" }, annotations });
}
