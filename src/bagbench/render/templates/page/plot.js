// What all charts share. Plotly drops or overprints labels that do not fit, so the margins and labels are laid out here, in pixels.

// Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes say the same again.
const ORANGE = "#d55e00";
const BLUE = "#0072b2";
const GREEN = "#009e73";
const PURPLE = "#cc79a7";
const GREY = "#767f89";
const COLOURS = [BLUE, ORANGE, GREEN, PURPLE, GREY];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "x"];

const FONT = { family: "system-ui, sans-serif", size: 11 };
const LINE_HEIGHT = 15;
const LABEL_GAP = 12;
const MARGIN = { l: 64, r: 16, t: 8, b: 48, autoexpand: false };

/** @param {number} index */
function lineStyle(index) {
  const color = COLOURS[index % COLOURS.length];
  return { line: { color, width: 1.5 }, marker: { color, symbol: SYMBOLS[index % SYMBOLS.length], size: 7 } };
}

/** Plotly reads tags in its labels, and names come from users' files. @param {string} text */
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const ruler = /** @type {CanvasRenderingContext2D} */ (element("canvas").getContext("2d"));
ruler.font = `${FONT.size}px ${FONT.family}`;

/** @param {string} text */
const textWidth = (text) => ruler.measureText(text).width;

/** @param {string} id */
const plotWidth = (id) => byId(id).clientWidth - MARGIN.l - MARGIN.r;

/** Break a text into lines after hyphens and spaces, or anywhere in a word that is too long. @param {string} text @param {number} width */
function wrapped(text, width) {
  const pieces = text.split(/(?<=\S-| )/).flatMap((word) => (textWidth(word) > width ? [...word] : [word]));
  const lines = [""];
  for (const piece of pieces) {
    if (textWidth(lines[lines.length - 1] + piece) > width) lines.push(piece);
    else lines[lines.length - 1] += piece;
  }
  return lines;
}

/** @param {string[]} lines */
const asLabel = (lines) => lines.map(plain).join("<br>");

/** Keep each label that overprints none before it. @template {{centre: number, width: number}} Label @param {Label[]} labels */
function withoutOverlaps(labels) {
  /** @type {Label[]} */
  const kept = [];
  for (const label of labels) {
    const isClear = kept.every((other) => Math.abs(other.centre - label.centre) >= (other.width + label.width) / 2 + LABEL_GAP);
    if (isClear) kept.push(label);
  }
  return kept;
}

/**
 * Make a horizontal axis with those of the ticks that fit. The earlier ticks are preferred.
 * @param {{low: number, high: number, isLog: boolean, width: number}} scale @param {number[]} ticks @param {(tick: number) => string} textOf
 */
function numberAxis({ low, high, isLog, width }, ticks, textOf) {
  const position = (/** @type {number} */ value) => (isLog ? Math.log10(value) : value);
  const labels = ticks.map((tick) => {
    const centre = (width * (position(tick) - position(low))) / (position(high) - position(low));
    return { tick, centre, width: textWidth(textOf(tick)) };
  });
  const inside = labels.filter((label) => label.centre >= 0 && label.centre <= width && label.centre + label.width / 2 <= width + MARGIN.r);
  const tickvals = withoutOverlaps(inside).map(({ tick }) => tick);
  return { type: isLog ? "log" : "linear", range: [position(low), position(high)], tickvals, ticktext: tickvals.map(textOf), tickangle: 0 };
}

/** @param {number[]} steps */
const inEachDecade = (steps) => Array.from({ length: 16 }, (_, power) => steps.map((step) => step * 10 ** (power - 11))).flat();

/** Return round times between the two, however near or far apart they are. @param {number} low @param {number} high @param {boolean} isLog */
function roundTimes(low, high, isLog) {
  const isInside = (/** @type {number} */ tick) => low <= tick && tick <= high;
  if (isLog && high > 1000 * low) return inEachDecade([1]).filter(isInside);
  if (isLog && high > 7 * low) return inEachDecade([1, 2, 5]).filter(isInside);
  const mostTicks = 6;
  const step = inEachDecade([1, 2, 5]).find((size) => (high - low) / size <= mostTicks) ?? high;
  return Array.from({ length: mostTicks + 2 }, (_, index) => step * (Math.floor(low / step) + index)).filter(isInside);
}

/** @param {number} time */
const timeLabel = (time) => (time ? seconds(time).replace(/^[\d.]+/, (figure) => String(Number(figure))) : "0");

/** Return a range that holds the times. It is logarithmic if they span a decade, unless told. @param {Maybe<number>[]} times @param {boolean} [mustBeLog] */
function timeScale(times, mustBeLog) {
  const present = times.filter(known);
  const least = present.reduce((first, second) => Math.min(first, second));
  const most = present.reduce((first, second) => Math.max(first, second));
  const isLog = mustBeLog ?? most > 10 * least;
  const room = isLog ? 1.25 : 1.05;
  return { low: least / room, high: most * room, isLog };
}

/** @param {{low: number, high: number, isLog: boolean}} scale */
function verticalTimeAxis({ low, high, isLog }) {
  const tickvals = roundTimes(low, high, isLog);
  const range = isLog ? [Math.log10(low), Math.log10(high)] : [low, high];
  return { type: isLog ? "log" : "linear", range, tickvals, ticktext: tickvals.map(timeLabel) };
}

/**
 * Label those of the wanted runs or builds that fit, in a row at one edge of a chart. The earlier ones are preferred.
 * @param {string[]} names @param {number[]} wanted @param {{edge: "top" | "bottom", width: number, offset?: number, color?: string}} row
 */
function runLabels(names, wanted, { edge, width, offset = 0, color }) {
  const candidates = wanted.map((run) => {
    const lines = names[run].split(/ (?=\()/).flatMap((line) => wrapped(line, width));
    const labelWidth = Math.max(...lines.map(textWidth));
    const tick = (width * (run + offset + 0.5)) / names.length;
    const centre = Math.min(Math.max(tick, labelWidth / 2), width - labelWidth / 2);
    return { run, lines, centre, width: labelWidth };
  });
  const labels = withoutOverlaps(candidates);
  const place = edge === "top" ? { y: 1, yanchor: "bottom" } : { y: 0, yanchor: "top", yshift: -6 };
  const annotations = labels.map(({ lines, centre }) => ({
    text: asLabel(lines),
    xref: "paper",
    x: centre / width,
    xanchor: "center",
    yref: "paper",
    ...place,
    font: { color },
    showarrow: false,
  }));
  const height = 12 + LINE_HEIGHT * Math.max(0, ...labels.map(({ lines }) => lines.length));
  return { annotations, height, runs: labels.map(({ run }) => run) };
}

/** Make an axis of runs or builds, on which the newest always has a label. @param {string[]} names @param {number} width */
function runAxis(names, width) {
  const newestFirst = [...names.keys()].reverse();
  const { annotations, height, runs } = runLabels(names, [newestFirst[0], 0, ...newestFirst], { edge: "bottom", width });
  const axis = { range: [-0.5, names.length - 0.5], tickvals: runs, ticks: "outside", showticklabels: false, showgrid: false };
  return { axis, annotations, height };
}

/** Plotly's own legend covers the chart when it wraps. @param {string} id @param {any[]} traces */
function showLegend(id, traces) {
  /** @type {Record<string, string>} */
  const glyphs = { circle: "●", "circle-open": "○", square: "■", diamond: "◆", "triangle-up": "▲", "triangle-left": "◀", "triangle-right": "▶", cross: "✚" };
  const entries = traces.filter((trace) => trace.name).map(({ name, marker, fillcolor }) => {
    const glyph = element("span", { ariaHidden: "true" }, marker ? (glyphs[marker.symbol] ?? "×") : "█");
    glyph.style.color = marker?.color ?? fillcolor;
    return element("span", {}, glyph, " ", element("span", { className: "name" }, name));
  });
  document.getElementById(`${id}-legend`)?.remove();
  byId(id).before(element("p", { id: `${id}-legend`, className: "legend" }, ...entries));
}

/** A click on a point whose `customdata` is a case's id opens that case. @param {string} id @param {object[]} traces @param {Record<string, any>} layout */
async function draw(id, traces, { height = 320, margin, xaxis, yaxis, ...rest }) {
  // The keyboard cannot reach a zoom, and the address could not hold it. A double click would reset to an earlier case's range.
  const fixed = { fixedrange: true, zeroline: false };
  const layout = {
    width: byId(id).clientWidth,
    height,
    margin: { ...MARGIN, ...margin },
    xaxis: { ...fixed, ticklabelstandoff: 6, ...xaxis },
    yaxis: { ...fixed, ...yaxis },
    font: FONT,
    showlegend: false,
    dragmode: false,
    hoverlabel: { align: "left" },
    ...rest,
  };
  byId(id).style.height = `${height}px`; // Plotly draws later, when the reader's place has been restored.
  showLegend(id, traces);
  const chart = await Plotly.react(id, traces, layout, { displayModeBar: false, doubleClick: false });
  chart.removeAllListeners("plotly_click");
  chart.on("plotly_click", ({ points: [{ customdata }] }) => customdata && openCase(customdata));
  return chart;
}

/** Draw a chart of the filter's cases, or say that it has none. @param {string} id @param {Case[]} cases @param {() => void} drawCases */
function drawIfAny(id, cases, drawCases) {
  if (cases.length) return drawCases();
  const note = { text: "The filter leaves no case in this chart.", xref: "paper", yref: "paper", x: 0, y: 0.5, showarrow: false };
  draw(id, [], { height: 60, margin: { l: 0, b: 8 }, xaxis: { visible: false }, yaxis: { visible: false }, annotations: [note] });
}
