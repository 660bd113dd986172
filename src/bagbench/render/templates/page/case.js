// The panel of one case holds all that is known of it, and the commands that look further.

/** @type {Record<string, string>} */
const MEANINGS = {
  slower: "It is slower by more than the threshold, and chance cannot explain that.",
  faster: "It is faster by more than the threshold, and chance cannot explain that.",
  same: "Its whole interval is within the threshold.",
  inconclusive: "The evidence does not tell whether it changed by more than the threshold.",
  accepted: "The list of accepted changes allows what happened to it.",
  failed: "It crashed, hung or gave a wrong result, and so has no time.",
  unsupported: "The build or the machine could not run it.",
  skipped: "The machine could not run it.",
  pending: "It has no time yet.",
  added: "It has no earlier time to compare with.",
  removed: "The last run does not have it.",
  measured: "There is no other run to compare with.",
};

/** @type {Record<string, string>} */
const METRIC_MEANINGS = {
  peak_memory: "The most that torch's allocator held, inputs included.",
  wall: "The time on the host's clock, which includes launching the kernels.",
};

/** @typedef {{term: string, value: string, meaning: string}} Fact */

/** @param {string} before @param {string} after */
const fromTo = (before, after) => (before && after ? `${before} → ${after}` : after);

/** @param {Case} item */
const measuredChange = (item) => (known(item.base_seconds) && known(item.seconds) ? change(item.seconds / item.base_seconds) : "");

/** Tell whether the change leaves out one of the machine's, which the two times hold. @param {Case} item */
const isCorrected = (item) => Boolean(item.allows_for_machine) && measuredChange(item) !== change(item.ratio);

/** @param {View} view @param {Case} item @returns {Fact[]} */
function timeFacts(view, item) {
  const [baseName, newName] = view.names;
  const base = seconds(item.base_seconds);
  if (item.derived_seconds) {
    const derivation = `The time of ${baseName} is measured. That of ${newName} is derived from it, by the change.`;
    return [
      { term: "time per call", value: fromTo(base, seconds(item.derived_seconds)), meaning: derivation },
      { term: "measured time", value: seconds(item.seconds), meaning: `The time of ${newName} by itself, which moves with the machine.` },
    ];
  }
  const meaning = paragraph(
    base ? `From ${baseName} to ${newName}, as measured.` : "As measured.",
    isCorrected(item) && `That is ${measuredChange(item)}, which includes the machine's own change.`,
  );
  return [{ term: "time per call", value: fromTo(base, seconds(item.seconds)), meaning }];
}

/** @param {View} view @param {Case} item @returns {Fact[]} */
function metricFacts(view, item) {
  return Object.entries(item.metrics ?? {}).map(([name, metric]) => {
    const { unit } = view.metrics[name];
    const values = fromTo(inUnit(metric.base, unit), inUnit(metric.value, unit));
    const judgement = [change(metric.ratio), metric.verdict].filter(Boolean).join(", ");
    return { term: metricTitle(view, name, [item]), value: paragraph(values, judgement && `(${judgement})`), meaning: METRIC_MEANINGS[name] ?? "" };
  });
}

/** A fact without a value is left out. @param {View} view @param {Case} item @returns {Fact[]} */
function factsOf(view, item) {
  const aboutChange = paragraph(
    isCorrected(item) ? "The change in time, apart from the machine's own." : "The change in time.",
    known(item.threshold) && `The threshold is ${Number((100 * item.threshold).toPrecision(4))}%.`,
  );
  const speed = known(item.gb_per_second) ? `${threeDigits(item.gb_per_second)} GB/s` : "";
  return [
    { term: "change", value: change(item.ratio), meaning: aboutChange },
    { term: "interval", value: interval(item), meaning: "The true change lies in it, with a confidence of at least 95%." },
    { term: "since", value: item.since ?? "", meaning: "The first build that has the slowdown, and the day of its run." },
    ...timeFacts(view, item),
    { term: "device time", value: seconds(item.device_seconds), meaning: "The time that the GPU spent in the call's kernels." },
    ...limitFacts(item),
    ...metricFacts(view, item),
    { term: "bandwidth", value: speed, meaning: "The bytes that the work reads and writes, over its time." },
  ].filter(({ value }) => value);
}

/** @param {Fact} fact */
function factElement({ term, value, meaning }) {
  const parts = [element("dt", {}, term), element("dd", { className: "value" }, value), element("dd", { className: "quiet" }, meaning)];
  return element("div", {}, ...parts);
}

/** @param {View} view @param {Case} item */
function ratioItems(view, item) {
  return Object.entries(item.against).map(([axis, contrast]) => {
    const baseline = caseLink(contrast.baseline, `the same case with ${axis}=${view.caseById.get(contrast.baseline)?.axes[axis]}`);
    return element("li", {}, `${contrast.text} of `, baseline, `: ${seconds(contrast.seconds)} against ${seconds(contrast.baseline_seconds)}`);
  });
}

/** `explain` takes the words of `ab`. @param {Case} item */
function commandsOf(item) {
  const { command } = item;
  if (!command) return [];
  if (!command.startsWith("bagbench ab ")) return [commandBlock("Measure it again.", command)];
  const blocks = [commandBlock("Reproduce it, with both sides in alternation.", command)];
  if (hasTime(item)) blocks.push(commandBlock("Explain where the time goes.", command.replace(" ab ", " explain ")));
  if (command.includes("OLD_BUILD")) {
    blocks.push(element("p", { className: "quiet" }, "The runs do not tell the two builds apart. Put yours in place of OLD_BUILD and NEW_BUILD."));
  }
  return blocks;
}

/** @param {View} view @param {Case} item */
function showDetails(view, item) {
  const note = item.note ? withCode(` Note: ${item.note.replace(/\.$/, "")}.`) : [];
  byId("case-verdict").replaceChildren(verdictBadge(item), `. ${MEANINGS[item.verdict] ?? ""}`, ...note);
  byId("case-facts").replaceChildren(...factsOf(view, item).map(factElement));
  byId("case-ratios").replaceChildren(...ratioItems(view, item));
  byId("case-commands").replaceChildren(...commandsOf(item));
  showPart("history-part", item.past, () => item.past && drawHistory(view, item.past));
}

/** Until the reader opens a case, only a bad or lone one is open. The filter has no say in that. @param {View} view */
function openCaseId(view) {
  if (state.case) return state.case;
  const worst = view.cases[0];
  return view.cases.length === 1 || ["slower", "failed"].includes(worst?.verdict) ? worst.id : "";
}

/** @param {View} view @param {string} id */
function showCase(view, id) {
  const item = view.caseById.get(id);
  byId("case-section").hidden = !id;
  byId("case-name").textContent = id;
  showPart("case-details", item, () => item && showDetails(view, item));
}

/** @param {View} view @param {string} id @param {Case[]} cases */
function noticeAboutCase(view, id, cases) {
  if (view.caseById.has(id)) return cases.some((item) => item.id === id) ? "" : "The filter below leaves this case out.";
  const isElsewhere = VIEWS.some((other) => other.caseById.has(id));
  return isElsewhere ? "The chosen machine has no such case, but another has." : "This page has no such case.";
}

/** @param {string} id @param {Partial<State>} otherChanges */
function openCase(id, otherChanges = {}) {
  choose({ ...otherChanges, case: id, at: "case" });
  goToSection("case");
}
