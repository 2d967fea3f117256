"use strict";
// Pages are built from nodes and never from markup, so that users' text stays text.

// A function among `attributes` is an event listener. Empty children are skipped, and arrays are flattened.
function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

const createHtml = (tag, attributes = {}, ...children) => populateNode(document.createElement(tag), attributes, children);

const createSvg = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const formatCount = (number) => number.toLocaleString("en-US");

const formatPercent = (fraction) => `${(100 * fraction).toFixed(0)}%`;

function downloadText(fileName, mediaType, text) {
  const href = URL.createObjectURL(new Blob([text], { type: mediaType }));
  createHtml("a", { href, download: fileName.replace(/[^\w.-]+/g, "_").replace(/^[.-]+/, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// Appends a figure whose SVG, from `draw(width)`, is redrawn whenever the available width changes.
function appendFigure(parent, { title, fileStem, draw, caption, downloadWidth }) {
  const container = createHtml("div", { class: "drawing" });
  const downloadSvg = () =>
    downloadText(`${fileStem}.svg`, "image/svg+xml", new XMLSerializer().serializeToString(draw(downloadWidth, true)));
  const button = createHtml(
    "button", { type: "button", class: "small", click: downloadSvg, "aria-label": `Download SVG: ${title}` }, "↓ SVG");
  parent.append(createHtml("figure", {},
    createHtml("div", { class: "title" }, createHtml("h3", {}, title), button),
    container,
    caption && createHtml("figcaption", {}, caption)));

  let drawnWidth;
  function redrawFigure() {
    const width = container.clientWidth;
    if (!width || width === drawnWidth) return;
    drawnWidth = width;
    container.replaceChildren(draw(width, false));
  }
  redrawFigure();
  new ResizeObserver(() => requestAnimationFrame(redrawFigure)).observe(container);
}
