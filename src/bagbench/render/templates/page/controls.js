// The menus show the values that there are. A choice for an axis is a word in the filter, so the two always agree.

const WORST_FIRST = ["slower", "failed", "accepted", "faster", "inconclusive", "same", "measured", "unsupported"];

/** @param {string} verdict */
const severity = (verdict) => (WORST_FIRST.includes(verdict) ? WORST_FIRST.indexOf(verdict) : WORST_FIRST.length);

/** @param {Case} first @param {Case} second */
const worstFirst = (first, second) => severity(first.verdict) - severity(second.verdict) || (second.ratio ?? 0) - (first.ratio ?? 0);

/** Count the cases that have each verdict, in the order of the cases. @param {Case[]} cases */
function tally(cases) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { verdict } of cases) counts.set(verdict, (counts.get(verdict) ?? 0) + 1);
  return counts;
}

/** @param {Partial<State>} changes @param {boolean} isTyping */
const chooseCases = (changes, isTyping = false) => choose({ filter: fieldById("filter").value, ...changes, page: "", at: "cases" }, isTyping);

/** @param {View} view */
function buildAxisMenus(view) {
  const varied = [...view.axes.keys()].filter((axis) => valuesOf(view, axis).length > 1 && axis !== "name");
  const labels = varied.map((axis) => {
    const select = element("select", { name: axis });
    select.onchange = () => {
      const words = wordsOf(fieldById("filter").value).filter((word) => axisSetBy(view, word) !== axis);
      if (select.value) words.push(`${axis}=${select.value}`);
      chooseCases({ filter: words.join(" ") });
    };
    return element("label", {}, `${axis} `, select);
  });
  byId("axes").replaceChildren(...labels);
  byId("axis-menus").hidden = !labels.length;
  const examples = varied.filter((axis) => axis !== "op").slice(0, 2).map((axis) => `${axis}=${valuesOf(view, axis)[0]}`);
  fieldById("filter").placeholder = examples.join(" ");
}

/** Return what an axis's menu shows: the one value that the filter asks for, or else the filter's words. @param {View} view @param {string} axis */
function menuChoice(view, axis) {
  const words = wordsOf(state.filter).filter((word) => axisSetBy(view, word) === axis);
  if (words.length !== 1) return words.join(" ");
  const { isNegated, values } = readTerm(view, words[0]);
  if (isNegated || values.length > 1) return words[0];
  return valueNamed(view, axis, values[0]) ?? words[0];
}

/** @param {HTMLSelectElement} select @param {string[]} values @param {Map<string, number> | undefined} counts @param {string} chosen */
function offerCounted(select, values, counts, chosen) {
  const textOf = (/** @type {string} */ value) => (counts?.has(value) ? `${value} (${counts.get(value)})` : value || "all");
  offer(select, [...new Set(["", ...values, chosen])], chosen, textOf);
}

/** @param {View} view */
function showControls(view) {
  fieldById("filter").value = state.filter;
  const verdicts = tally(view.cases);
  offerCounted(fieldById("verdict"), [...verdicts.keys()], verdicts, state.verdict);
  for (const select of byId("axes").querySelectorAll("select")) {
    offerCounted(select, valuesOf(view, select.name), view.axes.get(select.name), menuChoice(view, select.name));
  }
  byId("clear").ariaDisabled = String(!state.filter && !state.verdict);
}

/** @param {View} view @param {Case[]} cases @param {string} hint */
function showMatches(view, cases, hint) {
  const all = plural(view.cases.length, "case");
  const total = state.filter || state.verdict ? `${grouped(cases.length)} of ${all} match` : all;
  const counts = [...tally(cases)].map(([verdict, count]) => `${grouped(count)} ${verdict}`).join(", ");
  const leavesOutOpenCase = view.caseById.has(state.case) && !cases.some(({ id }) => id === state.case);
  const sentence = counts ? `${total}: ${counts}.` : `${total}.`;
  byId("matches").textContent = paragraph(sentence, hint, leavesOutOpenCase && "The open case is not among them.");
  byId("matches").classList.toggle("notice", Boolean(hint));
}
