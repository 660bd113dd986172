// The filter takes the words of --where, as sweeps/where.py reads them, and bare words. A leading ! turns either kind round.

const NUMBER = /^[-+]?[0-9.][0-9_.]*(e[-+]?[0-9]+)?$/i;
const THOUSANDS = /(?<![0-9._])[0-9]{1,3}(,[0-9]{3})*?,0[0-9]{2}(,[0-9]{3})*(?![0-9._])|^[1-9][0-9]{0,2}(\.[0-9]{3})+$/;
const LISTED_VALUES = 12; // As many as --where lists.

/** @param {Case[]} cases @returns {Axes} */
function axesOf(cases) {
  const axes = new Map();
  for (const item of cases) {
    for (const [name, value] of Object.entries(item.axes)) {
      if (!axes.has(name)) axes.set(name, new Map());
      const counts = axes.get(name);
      counts.set(value, (counts.get(value) ?? 0) + 1);
    }
  }
  return axes;
}

/** @param {View} view @param {string} axis */
const valuesOf = (view, axis) => [...(view.axes.get(axis)?.keys() ?? [])].sort(inNaturalOrder);

/** Quotes, and spaces beside =, <, > or a comma, mean nothing. @param {string} text */
const wordsOf = (text) =>
  text.replace(/["']/g, "").replace(/\s*([=,<>])\s*/g, "$1").split(/\s+/).filter((word) => word && word !== "!");

/** 1e6, 1_000_000 and 1000000 are one value, and so are [1,2] and [1+2]. @param {string} text @returns {string} */
function canonical(text) {
  if (/^\[.*\]$/.test(text)) return `[${text.slice(1, -1).split(/,|(?<![eE])\+/).map(canonical).join("+")}]`;
  const number = NUMBER.test(text) ? Number(text.replaceAll("_", "")) : NaN;
  if (!Number.isNaN(number)) return String(number);
  return text.toLowerCase().replace(/^auto$/, "none").replace(/^cuda:0$/, "cuda");
}

/** Return the value as the cases spell it, if any has it. @param {View} view @param {string} axis @param {string} typed */
const valueNamed = (view, axis, typed) => valuesOf(view, axis).find((value) => canonical(value) === canonical(typed));

/** @param {View} view @param {string} name */
function axisNamed(view, name) {
  if (view.axes.has(name)) return name;
  return [...view.axes.keys()].find((axis) => axis.toLowerCase() === name.toLowerCase());
}

/** Throw an Error that tells the reader what is wrong. @param {string} axis @param {string} typed */
function splitValues(axis, typed) {
  const number = THOUSANDS.exec(typed)?.[0];
  if (number) {
    const cause = number.includes(",") ? "a comma separates values" : "a dot can be a decimal point or separate thousands";
    throw new Error(`${axis}: ${number} is ambiguous, because ${cause}. For one number, write ${number.replace(/[,.]/g, "_")}.`);
  }
  const values = typed.match(/\[[^\[\]]*\]|[^,]+/g);
  if (!values) throw new Error(`${axis}: has no value. Write one after the = sign.`);
  return values;
}

/** @param {View} view @param {string} word */
function readWhereWord(view, word) {
  const [name, typed, ...more] = word.split("=");
  if (!name || more.length) {
    throw new Error(`'${word}' is not AXIS=VALUE. Separate such words by spaces. All of them must hold.`);
  }
  const axis = axisNamed(view, name);
  if (!axis) throw new Error(`There is no axis '${name}'. These cases have: ${[...view.axes.keys()].join(", ")}.`);
  return { axis, values: splitValues(axis, typed) };
}

/** A whole label of an id, such as `dense`, `rows:1000` or `backward`, means exactly that value. @param {View} view @param {string} word @returns {{axis?: string, values: string[]}} */
function readBareWord(view, word) {
  if (Object.hasOwn(view.words, word.toLowerCase())) {
    const [axis, value] = view.words[word.toLowerCase()];
    return { axis, values: [value] };
  }
  const [, name, typed] = /^([^:]*):?(.*)$/.exec(word) ?? [];
  const axis = axisNamed(view, name);
  if (axis && typed) return { axis, values: splitValues(axis, typed) };
  if (axis && valueNamed(view, axis, "true")) return { axis, values: ["true"] };
  const owners = [...view.axes.keys()].filter((owner) => valueNamed(view, owner, word));
  if (owners.length === 1 && !NUMBER.test(word)) return { axis: owners[0], values: [word] };
  return { values: [] };
}

/** @param {View} view @param {string} typed @returns {Term} */
function readTerm(view, typed) {
  const word = typed.replace(/^!/, "");
  if (boundsMultiple(word)) return { word, isNegated: typed.startsWith("!"), values: [] };
  const meaning = word.includes("=") ? readWhereWord(view, word) : readBareWord(view, word);
  return { word, isNegated: typed.startsWith("!"), ...meaning };
}

/** Return the axis that a word sets, if it is well formed and sets one. @param {View} view @param {string} typed */
function axisSetBy(view, typed) {
  try {
    return readTerm(view, typed).axis;
  } catch {
    return undefined;
  }
}

/** @param {View} view @param {Term} term @returns {(item: Case) => boolean} */
function matcherOf(view, { word, axis, values }) {
  if (boundsMultiple(word)) return multipleMatcher(view, word);
  if (!axis) return (item) => item.id.toLowerCase().includes(word.toLowerCase());
  const wanted = values.map(canonical);
  const kept = new Set(valuesOf(view, axis).filter((value) => wanted.includes(canonical(value))));
  return (item) => kept.has(item.axes[axis]);
}

/** Say so if no case has what the term names. @param {View} view @param {Term} term */
function hintFor(view, term) {
  const { axis } = term;
  if (boundsMultiple(term.word)) return "";
  if (!axis) return view.cases.some(matcherOf(view, term)) ? "" : `No id holds '${term.word}'.`;
  const absent = term.values.filter((value) => !valueNamed(view, axis, value));
  if (!absent.length) return "";
  const values = valuesOf(view, axis);
  const listed = values.length > LISTED_VALUES ? [...values.slice(0, LISTED_VALUES), "..."] : values;
  return `No case has ${axis}=${absent.join(",")}. The cases have ${axis} = ${listed.join(", ")}.`;
}

/** @param {Term[]} terms */
function refuseRepeatedAxes(terms) {
  const named = terms.filter((term) => term.axis && term.word.includes("=") && !term.isNegated).map((term) => term.axis);
  const repeated = named.find((axis, index) => named.indexOf(axis) !== index);
  if (repeated) throw new Error(`${repeated} is named twice. For either of two values, write ${repeated}=A,B.`);
}

/** @param {View} view @returns {{cases: Case[], hint: string}} */
function filtered(view) {
  try {
    const terms = wordsOf(state.filter).map((word) => readTerm(view, word));
    refuseRepeatedAxes(terms);
    let cases = view.cases.filter((item) => !state.verdict || item.verdict === state.verdict);
    for (const term of terms) {
      const matches = matcherOf(view, term);
      cases = cases.filter((item) => matches(item) !== term.isNegated);
    }
    return { cases, hint: terms.map((term) => hintFor(view, term)).find(Boolean) ?? "" };
  } catch (error) {
    return { cases: [], hint: /** @type {Error} */ (error).message };
  }
}
