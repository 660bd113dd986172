// Builds elements. Text from users' files only ever becomes a text node.

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
const fieldById = (id) => /** @type {HTMLInputElement & HTMLSelectElement} */ (byId(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, unknown>} properties @param {(string | Node)[]} children
 */
function element(tag, properties = {}, ...children) {
  const created = document.createElement(tag);
  Object.assign(created, properties);
  created.append(...children);
  return created;
}

/** A note puts the name of a command between backticks. @param {string} text */
const withCode = (text) => text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? element("code", {}, piece) : piece));

/** A link to a case keeps the rest of the view, also in another tab. @param {string} id @param {string} text */
function caseLink(id, text = id) {
  const link = element("a", { href: addressOf({ ...state, case: id, at: "case" }) }, text);
  link.dataset.case = id;
  return link;
}

/** @param {HTMLSelectElement} select @param {string[]} values @param {string} chosen @param {(value: string) => string} textOf */
function offer(select, values, chosen, textOf = (value) => value) {
  select.replaceChildren(...values.map((value) => new Option(textOf(value), value)));
  select.value = chosen;
}

/** A hidden chart has no width, so a part is shown before it is filled. @param {string} id @param {unknown} isShown @param {() => void} fill */
function showPart(id, isShown, fill) {
  byId(id).hidden = !isShown;
  if (isShown) fill();
}

/** A phone shows no scroll bar, so a table that is too wide says so. */
function markWideTables() {
  for (const box of document.querySelectorAll(".scroll")) box.classList.toggle("overflows", box.scrollWidth > box.clientWidth + 1);
}

/** @param {string} title @param {string} text */
function commandBlock(title, text) {
  const code = element("pre", {}, text);
  const button = element("button", { type: "button", ariaLabel: `Copy the command: ${title}` }, "Copy");
  const feedback = element("span", { className: "quiet", role: "status" });
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      feedback.textContent = "Copied.";
    } catch {
      // A browser gives no clipboard to a page that is served over plain HTTP.
      getSelection()?.selectAllChildren(code);
      feedback.textContent = "It is selected. Press Ctrl+C to copy it.";
    }
  };
  return element("div", { className: "command" }, element("p", {}, `${title} `, button, " ", feedback), code);
}
