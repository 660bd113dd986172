// The chart of one case's time in each run.

/** @param {View} view @param {Past} past */
function historyTraces(view, past) {
  const runs = [...view.runs.keys()].filter((run) => known(past.measured[run]));
  const inRuns = (/** @type {Figures} */ times, scale = 1) => runs.map((run) => (times[run] ?? NaN) * scale);
  const level = { x: runs, mode: "lines", line: { width: 0, shape: "hvh" }, hoverinfo: "skip" };
  const text = runs.map((run) => asLabel([view.runs[run], `${seconds(past.measured[run])} as measured`]));
  const points = { x: runs, text, mode: "markers", hoverinfo: "text" };
  const dot = { color: BLUE, symbol: "circle", size: 6 };
  const band = [
    { ...level, y: inRuns(past.fitted, Math.exp(-2 * past.noise)) },
    { ...level, y: inRuns(past.fitted, Math.exp(2 * past.noise)), name: "noise band", fill: "tonexty", fillcolor: "#0072b226" },
    { ...level, y: inRuns(past.fitted), line: { color: BLUE, width: 1, shape: "hvh" } },
  ];
  const measured = { ...points, y: inRuns(past.measured), name: "as measured" };
  if (!past.corrected) return [...band, { ...measured, marker: dot }];
  return [
    ...band,
    { ...measured, marker: { color: GREY, symbol: "x-thin-open", size: 5 } },
    { ...points, y: inRuns(past.corrected), name: "at the machine's usual speed", marker: dot },
  ];
}

/** @param {number} run @param {object} line */
const lineBefore = (run, line) => ({ type: "line", x0: run - 0.5, x1: run - 0.5, yref: "paper", y0: 0, y1: 1, line });

/** @param {View} view @param {Past} past */
function drawHistory(view, past) {
  const traces = historyTraces(view, past);
  const width = plotWidth("history");
  const steps = past.changes.map(({ run }) => run);
  const bottom = runAxis(view.runs, width);
  // The steps have a row of labels to themselves, since one often lies right beside the newest run.
  const top = runLabels(view.runs, steps.toReversed(), { edge: "top", width, offset: -0.5, color: "#a04600" });
  draw("history", traces, {
    height: 220 + top.height + bottom.height,
    margin: { t: top.height, b: bottom.height },
    xaxis: bottom.axis,
    yaxis: verticalTimeAxis(timeScale(traces.flatMap(({ y }) => y))),
    annotations: [...bottom.annotations, ...top.annotations],
    shapes: [
      ...steps.map((run) => lineBefore(run, { color: ORANGE, dash: "dot", width: 1.5 })),
      ...past.breaks.map((run) => lineBefore(run, { color: GREY, width: 1.5 })),
    ],
  });
  byId("history-help").textContent = paragraph(
    "Each point is one run, and most fall within the noise band.",
    past.corrected && "The usual speed is the machine's in the median run.",
    steps.length && "A dotted orange line marks where a lasting change began.",
    past.breaks.length && "A grey line is a break: the reference build changed there, so only a large change shows across it.",
  );
}
