// The page is drawn from the state alone. A part is drawn again only if what it depends on has changed.

const TYPING_DELAY = 80; // In milliseconds, a choice. Drawing after every key would make typing stutter.

/** @type {View[]} */
const VIEWS = JSON.parse(byId("data").textContent ?? "");
for (const view of VIEWS) {
  view.axes = axesOf(view.cases);
  view.caseById = new Map(view.cases.map((item) => [item.id, item]));
  view.cases.sort(worstFirst);
}

/** @type {Map<string, string>} */
const drawnFor = new Map();

/** @param {string} part @param {unknown[]} inputs @param {() => void} redraw */
function whenChanged(part, inputs, redraw) {
  if (drawnFor.get(part) === JSON.stringify(inputs)) return;
  drawnFor.set(part, JSON.stringify(inputs));
  redraw();
}

/** @param {number} series */
function showSeries(series) {
  fieldById("view").selectedIndex = series;
  for (const part of document.querySelectorAll("div[data-view]")) {
    part.toggleAttribute("hidden", part.getAttribute("data-view") !== String(series));
  }
  byId("environments-section").hidden = !document.querySelector(`#environments-section [data-view="${series}"] h2`);
  buildAxisMenus(VIEWS[series]);
  showHelp(VIEWS[series]);
}

function render() {
  const series = VIEWS[Number(state.series)] ? Number(state.series) : 0;
  const view = VIEWS[series];
  const { cases, hint } = filtered(view);
  const selection = [series, state.filter, state.verdict];
  const caseId = openCaseId(view);
  const width = byId("main").clientWidth;

  whenChanged("series", [series], () => showSeries(series));
  whenChanged("case", [series, caseId, width], () => showCase(view, caseId));
  byId("case-notice").textContent = caseId && noticeAboutCase(view, caseId, cases);
  showMatches(view, cases, hint);
  whenChanged("cases", [...selection, state.sort, state.page], () => showCases(view, cases));
  whenChanged("ratios", [...selection, state.along], () => showRatios(view, cases));
  whenChanged("tables", selection, () => {
    showControls(view);
    showMultipleMenu();
    showUntimed(view, cases);
    showChanges(view, cases);
    showBuildTable(view, cases);
    showCommands(view, cases);
  });
  whenChanged("charts", [...selection, width], () => {
    showLargest(view, cases);
    showHeat(view, cases);
    showFurthest(view, cases);
  });
  whenChanged("scaling", [...selection, state.size, state.by, state.chart, width], () => {
    showPart("scaling-section", view.scaling.length, () => showScaling(view, cases));
  });
  whenChanged("health", [series, width], () => showPart("health-section", view.health.length, () => drawHealth(view)));
  whenChanged("contents", [series, Boolean(caseId)], showContents);
}

/** The address leaves out the first series, which is the default. @param {number} series */
const seriesInAddress = (series) => (series > 0 ? String(series) : "");

/** @param {HTMLElement} link */
function follow(link) {
  const { case: id = "", section } = link.dataset;
  if (section) {
    choose({ at: section });
    goToSection(section);
  } else if (link.closest("#conclusion")) {
    // The conclusion is about the first series that has the case, whichever one is shown below it.
    openCase(id, { series: seriesInAddress(VIEWS.findIndex((view) => view.caseById.has(id))) });
  } else {
    openCase(id);
  }
}

let typingTimer = 0;
byId("filter").oninput = () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => chooseCases({}, true), TYPING_DELAY);
};
byId("controls").onsubmit = (event) => event.preventDefault();
byId("clear").onclick = () => chooseCases({ filter: "", verdict: "" });
byId("verdict").onchange = () => chooseCases({ verdict: fieldById("verdict").value });
byId("view").onchange = () => choose({ series: seriesInAddress(fieldById("view").selectedIndex), verdict: "", page: "", at: "machine" });
byId("ratios-axis").onchange = () => choose({ along: fieldById("ratios-axis").value, at: "ratios" });
for (const menu of /** @type {const} */ (["size", "by", "chart"])) byId(`scaling-${menu}`).onchange = () => chooseInScaling(menu);
addEventListener("click", (event) => {
  const link = /** @type {HTMLElement} */ (event.target).closest?.("a[data-case], a[data-section]");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!link || opensElsewhere) return;
  event.preventDefault();
  follow(/** @type {HTMLElement} */ (link));
});
// A phone also resizes the window while it scrolls, to hide its own bars. Only a new width needs new charts.
addEventListener("resize", () => whenChanged("window", [innerWidth], () => keepingPlace(render)));
openAddress();
