// Only one page of a table's rows is ever in the document, so that thousands of cases stay quick.

/**
 * @template Item
 * @param {string} title @param {(item: Item) => Maybe<string | number>} key What the column is sorted by.
 * @param {(item: Item) => string | Node} cell @param {string} style @returns {Column<Item>}
 */
const column = (title, key, cell = (item) => String(key(item) ?? ""), style = "figure") => ({ title, key, cell, style });

/** @template Item @param {Column<Item>[]} columns @param {Item} item */
function tableRow(columns, item) {
  const cells = columns.map(({ title, cell, style }) => {
    const created = element("td", { className: style }, cell(item));
    created.dataset.label = title; // A phone shows the label beside the value, in place of the header.
    return created;
  });
  return element("tr", {}, ...cells);
}

/** @param {any} first @param {any} second */
const compareKeys = (first, second) => (typeof first === "string" ? inNaturalOrder(first, second) : first - second);

/** An order is a column's title, after a minus if it descends. @template Item @param {Column<Item>[]} columns @param {Item[]} items @param {string} order */
function sorted(columns, items, order) {
  const key = columns.find(({ title }) => title === order.replace(/^-/, ""))?.key;
  if (!key) return items;
  const sign = order.startsWith("-") ? -1 : 1;
  const withKey = items.filter((item) => known(key(item)));
  withKey.sort((first, second) => sign * compareKeys(key(first), key(second)));
  return [...withKey, ...items.filter((item) => !known(key(item)))];
}

/** @typedef {{sort: string, page: string}} TableState */

class Table {
  /** @param {string} id @param {number} pageSize @param {(changes: Partial<TableState>) => void} [onChoice] Without it, the table keeps its order and page to itself. */
  constructor(id, pageSize, onChoice) {
    this.table = /** @type {HTMLTableElement} */ (byId(id));
    this.pager = byId(`${id}-pager`);
    this.pageSize = pageSize;
    this.onChoice = onChoice ?? ((changes) => keepingPlace(() => this.show(this.columns, this.items, { ...this.chosen, ...changes })));
    /** @type {Column<any>[]} */
    this.columns = [];
    /** @type {any[]} */
    this.items = [];
    this.chosen = { sort: "", page: "" };
  }

  /** The headers outlive a sort, or the keyboard's focus would be lost with them. */
  showHeaders() {
    const shownTitles = [...this.table.querySelectorAll("th")].map((header) => header.textContent);
    if (shownTitles.join("\n") !== this.columns.map(({ title }) => title).join("\n")) {
      const headers = this.columns.map(({ title, style }) =>
        element("th", { className: style, scope: "col" }, element("button", { type: "button" }, title)));
      this.table.tHead?.replaceChildren(element("tr", {}, ...headers));
    }
    const order = this.chosen.sort;
    this.table.querySelectorAll("th").forEach((header, index) => {
      const { title, style } = this.columns[index];
      const descending = `-${title}`;
      header.ariaSort = null;
      if (order === title) header.ariaSort = "ascending";
      if (order === descending) header.ariaSort = "descending";
      const firstOrder = style === "figure" ? descending : title;
      const reversed = order === title ? descending : title;
      header.onclick = () => this.onChoice({ sort: header.ariaSort ? reversed : firstOrder, page: "" });
    });
  }

  /** A disabled button would drop the focus, so it is only marked as such. @param {HTMLElement} button @param {number} target @param {number} lastPage */
  pointButton(button, target, lastPage) {
    const exists = target >= 1 && target <= lastPage;
    button.ariaDisabled = String(!exists);
    button.hidden = lastPage === 1;
    button.onclick = exists ? () => this.onChoice({ page: String(target) }) : null;
  }

  /** @template Item @param {Column<Item>[]} columns @param {Item[]} items @param {TableState} chosen */
  show(columns, items, chosen = { sort: this.chosen.sort, page: "" }) {
    this.columns = columns;
    this.items = items;
    this.chosen = chosen;
    const lastPage = Math.max(Math.ceil(items.length / this.pageSize), 1);
    const page = Math.min(Math.max(Math.floor(Number(chosen.page)) || 1, 1), lastPage);
    const start = (page - 1) * this.pageSize;
    const rows = sorted(columns, items, chosen.sort).slice(start, start + this.pageSize);
    this.showHeaders();
    this.table.tBodies[0].replaceChildren(...rows.map((item) => tableRow(columns, item)));

    const [previous, status, next] = /** @type {HTMLElement[]} */ ([...this.pager.children]);
    status.textContent = lastPage > 1 ? `${start + 1} to ${start + rows.length} of ${items.length}` : "";
    if (!rows.length) status.textContent = "The filter leaves no row in this table.";
    this.pointButton(previous, page - 1, lastPage);
    this.pointButton(next, page + 1, lastPage);
  }
}
