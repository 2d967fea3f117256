"use strict";
// A sortable, searchable table that renders one page at a time, so that its size does not matter.

const MAX_PRINTED_ROWS = 2000;
const HIERARCHICAL_ID = /^([a-z]|[1-6])(\.\d+)*(\.\d+|\.)$/;  // of SCOPe, such as c.2, or of CATH, such as 3.40.50
const collator = new Intl.Collator("en", { numeric: true });

// A term matches anywhere, except that a hierarchical id matches only whole levels: c.2 finds c.2.1, but not c.23.
function createMatcher(term) {
  if (!HIERARCHICAL_ID.test(term)) return (text) => text.includes(term);
  const pattern = new RegExp(`(?:^|[^\\w.])${term.replaceAll(".", "\\.")}${term.endsWith(".") ? "" : "(?!\\d)"}`);
  return (text) => pattern.test(text);
}

function compareValues(first, second, direction) {
  if (first === null || second === null) return (first === null) - (second === null);
  return direction * (typeof first === "number" ? first - second : collator.compare(first, second));
}

// columns: [{ title, qualifier?, className?, getValue(row), renderCell(row)? }]. A qualifier tells equal titles apart.
// listSearchTerms(row): the texts that the search covers.
// renderDetails(row, cell)?: fills the cell that a click on a row opens.
// downloads: [{ title, download(rows) }], applied to the rows that match the search.
function createTable({ rows, columns, listSearchTerms, renderDetails, noun, placeholder, pageSize, downloads = [] }) {
  const expandedRows = new Set(renderDetails ? rows.slice(0, 1) : []);
  let sortedRows = rows;
  let matchingRows = rows;
  let pageIndex = 0;
  let searchIndex;
  let isPrinting = false;

  const searchBox = createHtml("input", { type: "search", placeholder, "aria-label": placeholder, input: filterRows });
  const downloadButtons = downloads.map(({ title, download }) =>
    createHtml("button", { type: "button", class: "download", click: () => download(matchingRows) }, `↓ ${title}`));
  const headers = columns.map((column, index) => {
    const title = column.qualifier
      ? [createHtml("span", { class: "qualifier" }, `${column.qualifier} `), createHtml("span", {}, column.title)]
      : column.title;
    return createHtml("th", { class: column.className, scope: "col" },
      createHtml("button", { type: "button", click: () => sortRows(index) }, title));
  });
  const body = createHtml("tbody");
  const topPager = createPager("top");
  const bottomPager = createPager("bottom");

  function createPager(position) {
    const createButton = (label, text, step) => createHtml("button", {
      type: "button",
      "aria-label": label,
      click: () => {
        pageIndex += step;
        renderPage();
        if (position === "bottom") root.scrollIntoView();
      },
    }, text);
    const status = createHtml("span", { class: "count", role: position === "top" ? "status" : undefined });
    const previous = createButton("Previous page", "←", -1);
    const next = createButton("Next page", "→", 1);
    return { status, previous, next, node: createHtml("div", { class: `pager ${position}` }, status, previous, next) };
  }

  function sortRows(columnIndex) {
    const direction = headers[columnIndex].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[columnIndex].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const keyedRows = rows.map((row) => [columns[columnIndex].getValue(row), row]);
    keyedRows.sort(([first], [second]) => compareValues(first, second, direction));
    sortedRows = keyedRows.map(([, row]) => row);
    filterRows();
  }

  function filterRows() {
    const matchers = searchBox.value.toLowerCase().split(/\s+/).filter(Boolean).map(createMatcher);
    if (matchers.length) searchIndex ??= new Map(rows.map((row) => [row, listSearchTerms(row).join(" ").toLowerCase()]));
    matchingRows = sortedRows.filter((row) => matchers.every((matches) => matches(searchIndex.get(row))));
    pageIndex = 0;
    renderPage();
  }

  // Details are drawn to the width of their row, so they wait until the table is in the document.
  function appendRow(row) {
    const cells = columns.map((column) =>
      createHtml("td", { class: column.className, "data-title": column.title }, (column.renderCell ?? column.getValue)(row)));
    const rowNode = createHtml("tr", {}, cells);
    body.append(rowNode);
    if (!renderDetails) return;
    const detailsNode = createHtml("tr", { class: "detail" });
    function updateDetails() {
      const isExpanded = expandedRows.has(row);
      rowNode.className = isExpanded ? "expandable expanded" : "expandable";
      rowNode.querySelector("button").setAttribute("aria-expanded", isExpanded);
      if (!isExpanded) {
        detailsNode.remove();
        return;
      }
      const cell = createHtml("td", { colspan: columns.length });
      detailsNode.replaceChildren(cell);
      rowNode.after(detailsNode);
      renderDetails(row, cell);
    }
    rowNode.addEventListener("click", () => {
      if (!expandedRows.delete(row)) expandedRows.add(row);
      updateDetails();
    });
    if (body.isConnected) updateDetails();
    else queueMicrotask(updateDetails);
  }

  function renderPage() {
    const start = isPrinting ? 0 : pageIndex * pageSize;
    const visibleRows = matchingRows.slice(start, start + (isPrinting ? MAX_PRINTED_ROWS : pageSize));
    body.replaceChildren();
    for (const row of visibleRows) appendRow(row);
    const isPaged = visibleRows.length < matchingRows.length;
    let status = `${formatCount(matchingRows.length)} ${noun}${matchingRows.length === 1 ? "" : "s"}`;
    if (isPaged) status = `${formatCount(start + 1)}–${formatCount(start + visibleRows.length)} of ${status}`;
    if (isPrinting && matchingRows.length < rows.length) status += ` that match “${searchBox.value}”`;
    for (const pager of [topPager, bottomPager]) {
      pager.status.textContent = status;
      pager.previous.hidden = !isPaged;
      pager.next.hidden = !isPaged;
      pager.previous.disabled = start === 0;
      pager.next.disabled = start + pageSize >= matchingRows.length;
    }
    bottomPager.node.hidden = !isPaged;
  }

  const root = createHtml("div", {},
    (renderDetails || rows.length > 10) && createHtml("div", { class: "toolbar" }, searchBox, downloadButtons, topPager.node),
    createHtml("div", { class: "scroll" },
      createHtml("table", { class: renderDetails ? "cards" : "stacked" },
        createHtml("thead", {}, createHtml("tr", {}, headers)), body)),
    bottomPager.node);
  for (const eventName of ["beforeprint", "afterprint"]) {
    addEventListener(eventName, () => {
      isPrinting = eventName === "beforeprint";
      if (root.isConnected) renderPage();
    });
  }
  renderPage();
  return root;
}

// Tables that the page embeds as JSON: { columns, rows, digits, noun }. The values are already rounded to `digits`.
for (const source of document.querySelectorAll("script.table")) {
  const { columns, rows, digits, noun } = JSON.parse(source.textContent);
  source.after(createTable({
    rows,
    noun,
    pageSize: rows.length <= 30 ? 30 : 15,
    placeholder: "Search",
    listSearchTerms: (row) => row,
    columns: columns.map((title, index) => ({
      title,
      className: digits[index] === null ? undefined : "number",
      getValue: (row) => row[index],
      renderCell: (row) => (digits[index] === null || row[index] === null ? row[index] : row[index].toFixed(digits[index])),
    })),
  }));
}
