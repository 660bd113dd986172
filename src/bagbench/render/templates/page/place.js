// Keeps the reader's place, which is how far the page is scrolled and what has the focus.

const FOCUSABLE = "a, button, input, select, summary, [tabindex]";

/** A table's rows are made anew, so the focus is known by its number within an element that lasts. @typedef {{scroll: number, holder: string, number: number}} Place */

/** @returns {Place} */
function currentPlace() {
  const focused = document.activeElement ?? document.body;
  const holder = focused.parentElement?.closest("[id]");
  const number = holder ? [...holder.querySelectorAll(FOCUSABLE)].indexOf(focused) : -1;
  return { scroll: scrollY, holder: holder?.id ?? "main", number };
}

/** A page that got shorter would scroll by itself, so it keeps room down to the window's end. @param {number} top */
function scrollWithRoom(top) {
  byId("main").style.minHeight = `${top + innerHeight - 80}px`; // The padding of `main` is 80 px.
  scrollTo(0, top);
}

/** @param {Place} place */
function returnTo(place) {
  scrollWithRoom(place.scroll);
  const focusable = /** @type {NodeListOf<HTMLElement>} */ (byId(place.holder).querySelectorAll(FOCUSABLE));
  focusable[place.number]?.focus({ preventScroll: true });
}

const shownSections = () => [...document.querySelectorAll("section")].filter((section) => !section.hidden);

/** Return what the reader is looking at: the control in use, or else the first section in the window. */
function anchorInView() {
  const bar = byId("controls").getBoundingClientRect();
  const isBarStuck = bar.top > byId("filtered").getBoundingClientRect().top + 1;
  const visibleTop = isBarStuck ? bar.bottom : 0;
  const focused = document.activeElement;
  if (focused?.matches("button, input, select")) {
    const { top } = focused.getBoundingClientRect();
    if (top >= visibleTop && top < innerHeight) return focused;
  }
  return shownSections().find((section) => section.getBoundingClientRect().bottom > visibleTop);
}

/** Change the page without moving what the reader is looking at. @param {() => void} changePage */
function keepingPlace(changePage) {
  const anchor = anchorInView();
  const topBefore = anchor?.getBoundingClientRect().top ?? 0;
  scrollWithRoom(scrollY);
  changePage();
  markWideTables();
  if (anchor?.getClientRects().length) scrollWithRoom(scrollY + anchor.getBoundingClientRect().top - topBefore);
}

/** Bring a section to the top of the window, and the keyboard to its heading. @param {string} name */
function goToSection(name) {
  const section = shownSections().find(({ id }) => id === `${name}-section`);
  if (!section) return;
  const bar = byId("controls");
  const isUnderBar = byId("filtered").contains(section) && getComputedStyle(bar).position === "sticky";
  const clearance = isUnderBar ? bar.offsetHeight + 8 : 8;
  // The cases are shown together with the filter that chose them.
  const top = name === "cases" ? byId("filtered").getBoundingClientRect().top : section.getBoundingClientRect().top - clearance;
  scrollWithRoom(scrollY + top);
  const heading = [...section.querySelectorAll("h2")].find((title) => title.offsetParent);
  heading?.setAttribute("tabindex", "-1");
  heading?.focus({ preventScroll: true });
}

/** List the sections at the top of the page, and again for the keyboard after the filter. */
function showContents() {
  for (const id of ["contents", "skips"]) {
    const links = shownSections().filter((section) => section.id.endsWith("-section")).map((section) => {
      const name = section.id.replace("-section", "");
      const title = section.dataset.title ?? section.querySelector("h2")?.textContent ?? "";
      const link = element("a", { href: addressOf({ ...state, at: name }) }, title);
      link.dataset.section = name;
      return link;
    });
    byId(id).replaceChildren(...links);
  }
}

// The sticky filter must not cover what the keyboard reaches. With CSS's scroll-padding, the filter's own caret would
// count as covered, and the page would scroll for each key.
byId("filtered").addEventListener("focusin", (event) => {
  const focused = /** @type {HTMLElement} */ (event.target);
  if (byId("controls").contains(focused) || !focused.matches(":focus-visible")) return;
  requestAnimationFrame(() => {
    const covered = byId("controls").getBoundingClientRect().bottom - focused.getBoundingClientRect().top;
    if (covered > 0 && focused === document.activeElement) scrollBy(0, -covered - 8);
  });
});
