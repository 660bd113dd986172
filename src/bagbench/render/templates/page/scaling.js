// One chart shows how time grows with a size, with a curve for each value of another axis.

const NO_AXIS = "-"; // In the address, it tells the choice of a single curve from no choice at all.
const WIDEST_LINEAR_SPAN = 64; // A choice: sizes that span a larger factor would crowd at the left of a linear scale.

/** @typedef {{size: number, id: string, time: number, ratio: string}} Point */
/** @typedef {{name: string, ratioTitle: string, points: Point[]}} Line */

/** @param {View} view @param {Curve} curve @param {(item: Case) => Maybe<number>} timeOf @param {(item: Case) => string} ratioOf @returns {Point[]} */
function pointsOf(view, curve, timeOf, ratioOf) {
  return curve.points.flatMap(([size, id]) => {
    const item = /** @type {Case} */ (view.caseById.get(id));
    const time = timeOf(item);
    return known(time) ? [{ size, id, time, ratio: ratioOf(item) }] : [];
  });
}

/** Each line has the times that its ratios are of. @param {View} view @param {ScalingChart} chart @returns {Line[]} */
function linesByAxis(view, { by, curves }) {
  const timeOf = (/** @type {Case} */ item) => item.against[by]?.seconds ?? item.seconds ?? item.derived_seconds;
  const ratioOf = (/** @type {Case} */ { against }) => (against[by] ? `${against[by].text} of ${against[by].baseline_value}` : "");
  const suffix = view.cases.some((item) => known(item.seconds)) ? "" : ", derived";
  return curves.map((curve) => ({ name: curve.name + suffix, ratioTitle: "ratio", points: pointsOf(view, curve, timeOf, ratioOf) }));
}

/** Without another axis, a comparison gets a line for each side. @param {View} view @param {ScalingChart} chart @returns {Line[]} */
function linesBySide(view, { curves: [curve] }) {
  const [baseName, newName] = view.names;
  const base = pointsOf(view, curve, (item) => item.base_seconds, () => "");
  const latest = pointsOf(view, curve, (item) => item.derived_seconds ?? item.seconds, (item) => change(item.ratio));
  if (!base.length) return [{ name: "time", ratioTitle: "", points: latest }];
  const isDerived = latest.some(({ id }) => view.caseById.get(id)?.derived_seconds);
  return [
    { name: baseName, ratioTitle: "", points: base },
    { name: isDerived ? `${newName}, derived` : newName, ratioTitle: view.cases.some(isCorrected) ? "corrected change" : "change", points: latest },
  ];
}

/** Both scales are linear or both logarithmic, since any mixture would bend linear growth. @param {string} sizeName @param {number[]} sizes @param {Line[]} lines */
function drawScaling(sizeName, sizes, lines) {
  const traces = lines.map(({ name, points }, index) => ({
    name,
    x: points.map(({ size }) => size),
    y: points.map(({ time }) => time),
    customdata: points.map(({ id }) => id),
    text: points.map(({ time, ratio }) => plain(paragraph(seconds(time), ratio))),
    hoverinfo: "text",
    mode: "lines+markers",
    cliponaxis: false,
    ...lineStyle(index),
  }));
  const smallest = sizes[0];
  const largest = sizes[sizes.length - 1];
  const isLog = smallest > 0 && largest > WIDEST_LINEAR_SPAN * smallest;
  const times = timeScale(traces.flatMap(({ y }) => y), isLog);
  const linearRange = { low: Math.min(smallest, 0), high: largest + (largest - Math.min(smallest, 0)) / 12 };
  const range = isLog ? { low: smallest / 1.3, high: largest * (largest / smallest) ** 0.08 } : linearRange;
  const scaleName = isLog ? "logarithmic" : "linear";
  const xaxis = numberAxis({ ...range, isLog, width: plotWidth("scaling") }, [largest, ...sizes], grouped);
  const yaxis = verticalTimeAxis(isLog ? times : { ...times, low: 0 });
  draw("scaling", traces, {
    xaxis: { ...xaxis, title: { text: `${plain(sizeName)} (${scaleName})` } },
    yaxis: { ...yaxis, title: { text: `time per call (${scaleName})`, standoff: 4 } },
  });
}

/** @param {Line} line @returns {Column<number>[]} */
function columnsOfLine({ name, ratioTitle, points }) {
  /** @param {string} title @param {(point: Point) => string | Node} cellOf @returns {Column<number>} */
  const pointColumn = (title, cellOf) => column(title, (size) => size, (size) => {
    const point = points.find((candidate) => candidate.size === size);
    return point ? cellOf(point) : "";
  });
  const columns = [pointColumn(name, ({ id, time }) => caseLink(id, seconds(time)))];
  if (points.length > 1) columns.push(pointColumn("its growth", ({ time }) => factor(time / points[0].time)));
  if (points.some(({ ratio }) => ratio)) columns.push(pointColumn(ratioTitle, ({ ratio }) => ratio));
  return columns;
}

/** @param {string} sizeName @param {number[]} sizes @param {Line[]} lines */
function showScalingTable(sizeName, sizes, lines) {
  const sizeText = (/** @type {number} */ size) => (sizes[0] > 0 ? `${grouped(size)} (${factor(size / sizes[0])})` : grouped(size));
  const columns = [column(sizeName, (size) => size, sizeText), ...lines.flatMap(columnsOfLine)];
  const headers = columns.map(({ title }) => element("th", { className: "figure", scope: "col" }, title));
  const body = element("tbody", {}, ...sizes.map((size) => tableRow(columns, size)));
  byId("scaling-table").replaceChildren(element("thead", {}, element("tr", {}, ...headers)), body);
}

/** @param {ScalingChart} chart */
const comparedAxis = (chart) => chart.by || NO_AXIS;

/** Return the first of the charts whose name shares the most words with the chosen one's. @param {ScalingChart[]} charts */
function closestToChosen(charts) {
  const chosenWords = state.chart.split(" ");
  /** @param {ScalingChart} chart */
  function likeness({ name }) {
    if (name === state.chart) return Infinity;
    return name.split(" ").filter((word) => chosenWords.includes(word)).length;
  }
  return charts.reduce((best, chart) => (likeness(chart) > likeness(best) ? chart : best));
}

/** Each menu offers what the filter and the menus before it leave. A choice that is not among those is kept for later. @param {ScalingChart[]} charts */
function chooseChart(charts) {
  const sizes = [...new Set(charts.map((chart) => chart.size))];
  const fallback = charts.find((chart) => comparedAxis(chart) === state.by) ?? charts[0];
  const size = sizes.includes(state.size) ? state.size : fallback.size;
  offer(fieldById("scaling-size"), sizes, size);

  const ofSize = charts.filter((chart) => chart.size === size);
  const axes = [...new Set(ofSize.map(comparedAxis))];
  const by = axes.includes(state.by) ? state.by : axes[0];
  offer(fieldById("scaling-by"), axes, by, (axis) => (axis === NO_AXIS ? "(no axis)" : axis));

  const candidates = ofSize.filter((chart) => comparedAxis(chart) === by);
  const chart = closestToChosen(candidates);
  offer(fieldById("scaling-chart"), candidates.map(({ name }) => name), chart.name);
  return chart;
}

/** @param {View} view @param {Case[]} cases */
function showScaling(view, cases) {
  const kept = new Set(cases.map(({ id }) => id));
  const matching = view.scaling.filter(({ curves }) => curves.some(({ points }) => points.some(([, id]) => kept.has(id))));
  const chart = chooseChart(matching.length ? matching : view.scaling);
  byId("scaling-name").textContent = chart.name; // A phone cuts the name in the menu.
  byId("scaling-notice").textContent = paragraph(
    !matching.length && "No chart has a case that the filter keeps, so all are offered.",
    state.size && state.size !== chart.size && `These cases have no chart against ${state.size}.`,
    state.by && state.by !== comparedAxis(chart) && `These cases have no chart against ${chart.size} by ${state.by}.`,
  );
  const lines = (chart.by ? linesByAxis(view, chart) : linesBySide(view, chart)).filter(({ points }) => points.length);
  const sizes = [...new Set(lines.flatMap(({ points }) => points.map(({ size }) => size)))].sort((first, second) => first - second);
  byId("scaling-marks").hidden = !chart.by;
  drawScaling(chart.size, sizes, lines);
  showScalingTable(chart.size, sizes, lines);
}

/** The other two menus keep what they show, also where the reader never touched them. @param {"size" | "by" | "chart"} menu */
function chooseInScaling(menu) {
  const shown = (/** @type {string} */ name) => fieldById(`scaling-${name}`).value;
  choose({ size: state.size || shown("size"), by: state.by || shown("by"), chart: state.chart || shown("chart"), [menu]: shown(menu), at: "scaling" });
}
