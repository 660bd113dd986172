// The help speaks only of what the page has. page.html marks each such sentence with the feature that it needs.

/** @param {View} view */
function showHelp(view) {
  /** @type {Record<string, boolean>} */
  const features = {
    changes: isCompared(view),
    noChanges: !isCompared(view),
    corrections: view.cases.some(isCorrected),
    derivedTimes: view.cases.some((item) => item.derived_seconds),
    memory: view.cases.some((item) => item.metrics?.peak_memory),
    bandwidth: view.cases.some((item) => known(item.gb_per_second)),
    limits: view.cases.some((item) => item.limit),
    bandwidthBounds: view.cases.some((item) => item.limit?.name === "bandwidth bound"),
    gpu: view.cases.some((item) => item.metrics?.wall),
    manyBuilds: view.builds.length > MOST_BUILD_COLUMNS,
  };
  for (const sentence of document.querySelectorAll("[data-needs]")) {
    sentence.toggleAttribute("hidden", !features[sentence.getAttribute("data-needs") ?? ""]);
  }
}
