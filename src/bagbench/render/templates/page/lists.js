// The tables and the list of commands, which all follow the filter. The sizes of their pages are choices.

const caseTable = new Table("cases", 25, (changes) => choose({ ...changes, at: "cases" }));
const untimedTable = new Table("untimed", 10);
const changeTable = new Table("changes", 15);
const ratioTable = new Table("ratios", 15);

/** @type {Column<Case>} */
const ID_COLUMN = column("case", (item) => item.id, (item) => caseLink(item.id), "id");

/** @param {Case} item */
const hasTime = (item) => known(item.seconds ?? item.derived_seconds);

/** @param {View} view */
const isCompared = (view) => view.cases.some((item) => known(item.base_seconds));

/** @param {Case} item */
const verdictBadge = (item) => element("span", { className: `verdict-${item.verdict}` }, item.verdict);

/** @param {View} view @returns {Column<Case>} */
const verdictColumn = (view) => column(isCompared(view) ? "verdict" : "status", (item) => severity(item.verdict), verdictBadge, "word");

/** @param {string} title @param {(item: Case) => Maybe<number>} timeOf */
const timeColumn = (title, timeOf) => column(title, timeOf, (item) => seconds(timeOf(item)));

/** A timed metric of a paired case is derived as its time is. @param {View} view @param {string} name @param {Case[]} cases */
function metricTitle(view, name, cases) {
  const { title, unit } = view.metrics[name];
  const isDerived = unit !== "bytes" && cases.some((item) => item.derived_seconds && item.metrics?.[name]?.ratio);
  return isDerived ? `${title}, derived` : title;
}

/** @param {View} view @param {string} name @returns {Column<Case>} */
function metricColumn(view, name) {
  /** @param {Case} item */
  function cell(item) {
    const metric = item.metrics?.[name];
    const value = inUnit(metric?.value, view.metrics[name].unit);
    if (metric?.verdict !== "worse" && metric?.verdict !== "better") return value;
    return `${value} (${change(metric.ratio) || "from zero"}, ${metric.verdict})`;
  }
  return column(metricTitle(view, name, view.cases), (item) => item.metrics?.[name]?.value, cell);
}

/** @param {View} view */
function titleOfMeasuredTime(view) {
  if (view.cases.some((item) => item.derived_seconds)) return `${view.names[1]} time, measured`;
  return isCompared(view) ? `${view.names[1]} time` : "time";
}

/** A column that no case fills is left out. @param {View} view @returns {Column<Case>[]} */
function caseColumns(view) {
  /** @type {Column<Case>[]} */
  const columns = [
    ID_COLUMN,
    verdictColumn(view),
    column("change", (item) => item.ratio, (item) => change(item.ratio)),
    column("interval", (item) => item.low, interval),
    timeColumn(`${view.names[0]} time`, (item) => item.base_seconds),
    timeColumn(`${view.names[1]} time, derived`, (item) => item.derived_seconds),
    timeColumn(titleOfMeasuredTime(view), (item) => item.seconds),
    timeColumn("device time", (item) => item.device_seconds),
    ...limitColumns(),
    ...Object.keys(view.metrics).map((name) => metricColumn(view, name)),
    column("GB/s", (item) => item.gb_per_second, (item) => threeDigits(item.gb_per_second)),
  ];
  return columns.filter(({ key }) => view.cases.some((item) => known(key(item))));
}

/** Cases without a time have a table of their own, unless the filter leaves no others. A failure stands in both. @param {View} view @param {Case[]} cases */
function showCases(view, cases) {
  const tried = cases.filter((item) => hasTime(item) || item.verdict === "failed");
  caseTable.show(caseColumns(view), tried.length ? tried : cases, state);
}

/** @param {View} view @param {Case[]} cases */
function showUntimed(view, cases) {
  const reasonOf = (/** @type {Case} */ item) => item.note || MEANINGS[item.verdict] || "";
  const reasonColumn = column("reason", reasonOf, (item) => element("span", {}, ...withCode(reasonOf(item))), "text");
  const untimed = cases.filter((item) => !hasTime(item));
  showPart("untimed-section", !view.cases.every(hasTime), () => untimedTable.show([ID_COLUMN, verdictColumn(view), reasonColumn], untimed));
}

/** @param {number} ratio */
const sizeOfChange = (ratio) => Math.abs(Math.log(ratio));

/** @param {View} view @param {Case[]} cases */
function showChanges(view, cases) {
  const changes = cases.flatMap(({ id, past }) => (past?.changes ?? []).map((point) => ({ ...point, id })));
  changes.sort((first, second) => second.run - first.run || sizeOfChange(second.ratio) - sizeOfChange(first.ratio));
  /** @type {Column<ChangePoint & {id: string}>[]} */
  const columns = [
    column("case", ({ id }) => id, ({ id }) => caseLink(id), "id"),
    column("began in", ({ run }) => run, ({ run }) => view.runs[run], "word"),
    column("kind", ({ is_creep }) => (is_creep ? "creep" : "step"), undefined, "word"),
    column("change", ({ ratio }) => ratio, ({ ratio }) => change(ratio)),
  ];
  showPart("changes-section", view.cases.some((item) => item.past?.changes.length), () => changeTable.show(columns, changes));
}

/** @param {View} view @param {Case[]} cases */
function showRatios(view, cases) {
  const axis = view.ratio_axes.includes(state.along) ? state.along : view.ratio_axes[0];
  const kept = new Set(cases.map(({ id }) => id));
  const contrasts = view.cases.filter((item) => item.against[axis]).map((item) => ({ ...item.against[axis], id: item.id }));
  const shown = contrasts.filter(({ id, baseline }) => kept.has(id) || kept.has(baseline));
  shown.sort((first, second) => sizeOfChange(second.ratio) - sizeOfChange(first.ratio));
  /** @type {Column<Contrast & {id: string}>[]} */
  const columns = [
    column("case", ({ id }) => id, ({ id }) => caseLink(id), "id"),
    column("time", (row) => row.seconds, (row) => seconds(row.seconds)),
    column("baseline", (row) => row.baseline_value, undefined, "word"),
    column("its time", (row) => row.baseline_seconds, (row) => caseLink(row.baseline, seconds(row.baseline_seconds))),
    column("ratio", ({ ratio }) => ratio, ({ text }) => text),
  ];
  showPart("ratios-section", axis, () => {
    offer(fieldById("ratios-axis"), view.ratio_axes, axis);
    ratioTable.show(columns, shown);
  });
}

/** @param {View} view @param {Case[]} cases */
function showCommands(view, cases) {
  const isRepeatable = (/** @type {Case} */ item) => item.verdict === "slower" && item.command;
  const commands = cases.filter(isRepeatable).map((item) => item.command);
  const title = `Measure ${plural(commands.length, "regression")} again, side by side.`;
  const content = commands.length ? commandBlock(title, commands.join("\n")) : "The filter leaves no regression.";
  showPart("commands-section", view.cases.some(isRepeatable), () => byId("commands").replaceChildren(content));
}
