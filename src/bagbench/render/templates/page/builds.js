// Each case in each build: a table of coloured figures, and on a wide screen a heat map of them all.

// All four are choices.
const MOST_BUILD_COLUMNS = 30; // Each case's chart shows the earlier builds.
const NARROWEST_HEAT_MAP = 1000; // A narrower window has no room for the names.
const MOST_NAMED_ROWS = 40;
const FULL_COLOUR = 0.6; // A change has its full colour at this binary logarithm, which is about +50%.

const buildTable = new Table("builds", 15);

/** @typedef {Case & {by_build: ByBuild}} TrackedCase */

/** Return the binary logarithm of a change, or a quarter of it if noise could explain it. @param {ByBuild} figures @param {number} build */
function heatOf({ ratios, is_clear }, build) {
  const ratio = ratios[build];
  if (!known(ratio)) return null;
  return is_clear[build] ? Math.log2(ratio) : Math.log2(ratio) / 4;
}

/** @param {ByBuild} figures @param {number} build */
function buildCell(figures, build) {
  const heat = heatOf(figures, build);
  if (!known(heat)) return "";
  const cell = element("div", {}, seconds(figures.times[build]), element("br"), change(figures.ratios[build]));
  const strength = 60 * Math.min(Math.abs(heat) / FULL_COLOUR, 1); // Text stays legible up to 60%.
  cell.style.background = `color-mix(in srgb, ${heat > 0 ? ORANGE : BLUE} ${strength}%, white)`;
  return cell;
}

/** Name each row, or among many the first of each operator. @param {TrackedCase[]} cases @param {number} rowHeight */
function rowNames(cases, rowHeight) {
  const widest = byId("heat").clientWidth * 0.6;
  if (cases.length <= MOST_NAMED_ROWS && cases.every(({ id }) => textWidth(id) < widest)) return cases.map(({ id }, row) => ({ row, name: id }));
  const labels = cases.map((item, row) => ({ row, name: item.axes.op, centre: row * rowHeight, width: 0 }));
  return withoutOverlaps(labels.filter(({ row, name }) => labels[row - 1]?.name !== name));
}

/** @param {View} view @param {TrackedCase[]} cases */
async function drawHeat(view, cases) {
  const trace = {
    type: "heatmap",
    z: cases.map((item) => view.builds.map((_, build) => heatOf(item.by_build, build))),
    zmin: -FULL_COLOUR,
    zmax: FULL_COLOUR,
    hoverongaps: false,
    hoverinfo: "none",
    colorscale: [[0, BLUE], [0.5, "#f2f4f6"], [1, ORANGE]],
    colorbar: { thickness: 10, lenmode: "pixels", len: 120, y: 1, yanchor: "top", tickvals: [-0.58, 0, 0.58], ticktext: ["-33%", "0", "+50%"] },
  };
  const rowsHeight = Math.min(Math.max(16 * cases.length, 100), 640);
  const names = rowNames(cases, rowsHeight / cases.length);
  const margin = { l: 12 + Math.max(...names.map(({ name }) => textWidth(name))), r: 80 };
  const { axis, annotations, height } = runAxis(view.builds, byId("heat").clientWidth - margin.l - margin.r);
  const chart = await draw("heat", [trace], {
    height: MARGIN.t + rowsHeight + height,
    margin: { ...margin, b: height },
    xaxis: axis,
    yaxis: { autorange: "reversed", showgrid: false, tickvals: names.map(({ row }) => row), ticktext: names.map(({ name }) => plain(name)) },
    annotations,
  });
  // A label for each of a year's cells would take longer to build than the whole page.
  chart.removeAllListeners("plotly_hover");
  chart.on("plotly_hover", ({ points: [{ x: build, y: row }] }) => {
    const { times, ratios, is_clear } = cases[row].by_build;
    const doubt = build > 0 && !is_clear[build] ? ", within noise" : "";
    byId("heat-cell").textContent = `${cases[row].id} on ${view.builds[build]}: ${seconds(times[build])}, ${change(ratios[build])}${doubt}`;
  });
  chart.on("plotly_click", ({ points: [{ y: row }] }) => openCase(cases[row].id));
}

/** @param {Case[]} cases */
const tracked = (cases) => /** @type {TrackedCase[]} */ (cases.filter((item) => item.by_build));

/** @param {View} view @param {Case[]} cases */
function showBuildTable(view, cases) {
  /** @type {Column<TrackedCase>[]} */
  const columns = view.builds.map((name, build) =>
    column(name, ({ by_build }) => by_build.ratios[build], ({ by_build }) => buildCell(by_build, build)));
  const latest = columns.reverse().slice(0, MOST_BUILD_COLUMNS);
  showPart("builds-section", latest.length, () => buildTable.show([ID_COLUMN, ...latest], tracked(cases)));
}

const HEAT_DELAY = 80; // In milliseconds. A year's heat map takes longer than all the rest, which must not wait for it.
let heatTimer = 0;

/** @param {View} view @param {Case[]} cases */
function showHeat(view, cases) {
  clearTimeout(heatTimer);
  byId("heat-cell").textContent = "Point at a cell for its figures.";
  const byName = tracked(cases).sort((first, second) => inNaturalOrder(first.id, second.id));
  showPart("heat-part", byName.length && innerWidth >= NARROWEST_HEAT_MAP, () => {
    const isFirstDrawing = !byId("heat").hasChildNodes(); // A shared link needs the final heights at once.
    if (isFirstDrawing) drawHeat(view, byName);
    else heatTimer = setTimeout(() => keepingPlace(() => drawHeat(view, byName)), HEAT_DELAY);
  });
}
