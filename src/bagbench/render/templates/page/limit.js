// A run that was made with --limit sets each case against its limit: in a chart, in the table and in the filter.

const MOST_FAR_CASES = 12; // A choice: about one screen.
const ROUND_MULTIPLES = [1, 10, 100, 1000, 2, 5, 20, 50, 200, 500, 3, 1.5, 0.5, 1.2, 1.1, 0.9]; // The roundest come first.
const OFFERED_BOUNDS = [">1.5", ">2", ">5", ">10", "<1.5", "<2"];

/** @typedef {Case & {limit: Limit}} LimitedCase */

/** @param {Case[]} cases */
const withLimit = (cases) => /** @type {LimitedCase[]} */ (cases.filter((item) => item.limit));

/** @param {Case} item */
const multipleText = (item) => (item.limit ? factor(item.limit.multiple) : "");

/** @returns {Column<Case>[]} */
function limitColumns() {
  const timeOf = (/** @type {string} */ name) => timeColumn(name, ({ limit }) => (limit?.name === name ? limit.seconds : null));
  return [timeOf("limit"), timeOf("bandwidth bound"), column("multiple", (item) => item.limit?.multiple, multipleText)];
}

/** @param {Case} item @returns {Fact[]} */
function limitFacts({ limit, why_no_limit }) {
  if (!limit) return why_no_limit ? [{ term: "limit", value: "none", meaning: `No figure is given: ${why_no_limit}.` }] : [];
  const meaning = limit.name === "limit"
    ? "The least time that this machine needs to move the case's data."
    : "The bytes that must move, over the GPU's measured bandwidth.";
  return [
    { term: limit.name, value: seconds(limit.seconds), meaning },
    { term: "multiple", value: factor(limit.multiple), meaning: `The case's time over its ${limit.name}.` },
  ];
}

/** @param {string} word */
const boundsMultiple = (word) => /^!?multiple[<>]/i.test(word);

/** Read a word such as multiple>2. Throw an Error that tells the reader what is wrong. @param {View} view @param {string} word @returns {(item: Case) => boolean} */
function multipleMatcher(view, word) {
  const [, sign, orEqual, typed] = /^multiple([<>])(=?)(\d+\.?\d*|\.\d+)x?$/i.exec(word) ?? [];
  if (!sign) throw new Error(`'${word}' needs a number, as in multiple>2 or multiple<1.5.`);
  if (!withLimit(view.cases).length) throw new Error("No case has a limit. Measure the run with --limit.");
  const bound = Number(typed);
  return ({ limit }) => {
    if (!limit) return false;
    if (limit.multiple === bound) return Boolean(orEqual);
    return sign === ">" ? limit.multiple > bound : limit.multiple < bound;
  };
}

/** As for an axis, the menu's choice is a word in the filter. */
function showMultipleMenu() {
  const menu = fieldById("multiple");
  const chosen = wordsOf(state.filter).filter(boundsMultiple).join(" ");
  const choices = new Set(["", ...OFFERED_BOUNDS.map((bound) => `multiple${bound}`), chosen]);
  offer(menu, [...choices], chosen, (words) => words.replace(/multiple([<>]=?)/gi, "$1 ") || "any");
  menu.onchange = () => {
    const otherWords = wordsOf(fieldById("filter").value).filter((word) => !boundsMultiple(word));
    chooseCases({ filter: paragraph(...otherWords, menu.value) });
  };
}

/** @param {LimitedCase[]} cases */
async function drawFurthest(cases) {
  const multiples = cases.map(({ limit }) => limit.multiple);
  const bars = { x: multiples.flatMap((multiple) => [1, multiple, null]), y: cases.flatMap((_, row) => [row, row, null]) };
  const traces = [
    { ...bars, mode: "lines", line: { color: BLUE, width: 4 }, hoverinfo: "skip" },
    {
      x: multiples,
      y: [...cases.keys()],
      customdata: cases.map(({ id }) => id),
      text: cases.map(({ limit }) => `${seconds(limit.multiple * limit.seconds)} against ${seconds(limit.seconds)}`),
      hoverinfo: "text",
      mode: "markers",
      marker: { color: BLUE, size: 11 },
    },
  ];
  const margin = { l: 16, b: 28 };
  const width = byId("furthest").clientWidth - margin.l - MARGIN.r;
  const { annotations, rowHeight } = rowLabels(cases.map((item) => wrapped(`${multipleText(item)}: ${item.id}`, width - 4)));
  const scale = { low: Math.min(1, ...multiples) / 1.02, high: Math.max(1.2, ...multiples) * 1.1, isLog: true, width };
  const chart = await draw("furthest", traces, {
    height: MARGIN.t + margin.b + (cases.length + 0.3) * rowHeight,
    margin,
    xaxis: numberAxis(scale, ROUND_MULTIPLES, (tick) => `${tick}x`),
    yaxis: { visible: false, range: [cases.length - 0.7, -1] },
    annotations: annotations.map((label) => ({ ...label, captureevents: true, font: { color: BLUE } })),
  });
  chart.removeAllListeners("plotly_clickannotation");
  chart.on("plotly_clickannotation", ({ index }) => cases[index] && openCase(cases[index].id));
}

/** @param {View} view @param {Case[]} cases */
function showFurthest(view, cases) {
  const furthest = withLimit(cases).sort((first, second) => second.limit.multiple - first.limit.multiple).slice(0, MOST_FAR_CASES);
  showPart("limit-section", withLimit(view.cases).length, () => drawIfAny("furthest", furthest, () => drawFurthest(furthest)));
}
