// The address holds all that the reader has chosen, so that a view can be shared, and Back returns to it.

/** @type {State} */
const UNCHOSEN = { series: "", filter: "", verdict: "", case: "", sort: "", page: "", along: "", size: "", by: "", chart: "", at: "" };

/** @returns {State} */
function stateInAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return /** @type {State} */ (Object.fromEntries(Object.keys(UNCHOSEN).map((name) => [name, parameters.get(name) ?? ""])));
}

/** @param {State} choices */
const addressOf = (choices) => `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;

let state = stateInAddress();
let wasTyping = false;

/** @param {Partial<State>} changes @param {boolean} isTyping The keys of one search make one step for Back. */
function choose(changes, isTyping = false) {
  const address = addressOf({ ...state, ...changes });
  if (address === addressOf(state)) return;
  if (isTyping && wasTyping) {
    history.replaceState(null, "", address);
  } else {
    history.replaceState(currentPlace(), "");
    history.pushState(null, "", address);
  }
  state = { ...state, ...changes };
  wasTyping = isTyping;
  keepingPlace(render);
}

/** Return the section of the sender's last choice. An address that was written by hand does not name it. */
function sharedSection() {
  if (state.at) return state.at;
  if (state.case) return "case";
  if (state.size || state.by || state.chart) return "scaling";
  if (state.along) return "ratios";
  if (state.filter || state.verdict || state.sort || state.page) return "cases";
  return state.series ? "machine" : "";
}

function openAddress() {
  state = stateInAddress();
  wasTyping = false;
  render();
  markWideTables();
  if (history.state) returnTo(history.state);
  else goToSection(sharedSection());
}

history.scrollRestoration = "manual";
addEventListener("popstate", openAddress);
