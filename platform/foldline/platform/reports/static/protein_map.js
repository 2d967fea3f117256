"use strict";
// The 2-D map of a dataset: a scatter plot coloured by any label, in which a point names its protein.

const MAP_MARGIN = 12;
const LEGEND_ROW_HEIGHT = 20;
const LEGEND_CHARACTER_WIDTH = 7;
const MAX_POINTER_DISTANCE = 24;
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

function interpolateColour(fraction) {
  const position = Math.min(Math.max(fraction, 0), 1) * (VIRIDIS.length - 1);
  const index = Math.min(Math.floor(position), VIRIDIS.length - 2);
  const channels = VIRIDIS[index].map((value, channel) =>
    Math.round(value + (position - index) * (VIRIDIS[index + 1][channel] - value)));
  return `rgb(${channels})`;
}

// Returns the legend's [text, colour] entries, and a function from a value to its colour.
function createColourScale({ values, legend }, otherColour) {
  let entries = legend;
  let findColour;
  if (legend) {
    const colours = new Map(legend);
    findColour = (value) => colours.get(value);
  } else {
    // The scale spans the 2nd to the 98th percentile, so that outliers do not flatten it.
    const sorted = values.filter((value) => value !== null).sort((first, second) => first - second);
    const minimum = sorted[Math.floor(0.02 * (sorted.length - 1))];
    const range = sorted[Math.ceil(0.98 * (sorted.length - 1))] - minimum;
    findColour = (value) => (value === null ? undefined : interpolateColour(range ? (value - minimum) / range : 0));
    const ticks = sorted.length ? [0, 0.25, 0.5, 0.75, 1].map((fraction) => minimum + fraction * range) : [];
    entries = [...new Map(ticks.map((value) => [String(Number(value.toPrecision(3))), findColour(value)]))];
  }
  if (values.some((value) => !findColour(value))) {
    entries = [...entries, [legend ? "other or no value" : "no value", otherColour]];
  }
  return { entries, getColour: (value) => findColour(value) ?? otherColour };
}

function drawLegend(entries, width) {
  const nodes = [];
  const maxLength = Math.floor((width - 2 * MAP_MARGIN - 14) / LEGEND_CHARACTER_WIDTH);
  let x = MAP_MARGIN;
  let y = LEGEND_ROW_HEIGHT / 2;
  for (const [fullText, colour] of entries) {
    const text = fullText.length > maxLength ? `${fullText.slice(0, maxLength - 1)}…` : fullText;
    const entryWidth = 28 + LEGEND_CHARACTER_WIDTH * text.length;
    if (x > MAP_MARGIN && x + entryWidth > width) {
      x = MAP_MARGIN;
      y += LEGEND_ROW_HEIGHT;
    }
    nodes.push(createSvg("rect", { x, y: y - 5, width: 10, height: 10, rx: 2, fill: colour }));
    nodes.push(createSvg("text", { x: x + 14, y: y + 4, "font-size": 12, fill: "#1b2430" }, text));
    x += entryWidth;
  }
  return { nodes, height: y + LEGEND_ROW_HEIGHT / 2 };
}

function appendProteinMap(section, { name, ids, descriptions, points, colourings, otherColour }) {
  const select = createHtml("select", { change: renderFigure },
    colourings.map((colouring, index) => createHtml("option", { value: index }, shortenName(colouring.name))));
  const searchBox = createHtml("input", {
    type: "search", placeholder: "Find a protein", "aria-label": "Find a protein", input: findProtein,
  });
  const caption = createHtml("span", { role: "status" }, "Point at a protein, or tap it, to see its name.");
  const container = createHtml("div");
  let selectedIndex = -1;
  let moveMarker = () => {};

  function shortenName(text) {
    return text.length > 28 ? `${text.slice(0, 27)}…` : text;
  }

  function selectProtein(index) {
    selectedIndex = index;
    moveMarker();
    if (index < 0) return;
    const labels = colourings
      .filter(({ values }) => values[index] !== null)
      .map((colouring) => ` · ${colouring.name}: ${colouring.values[index]}`);
    caption.replaceChildren(createHtml("strong", {}, ids[index]), ` ${descriptions[index]}`, ...labels);
  }

  function findProtein() {
    const term = searchBox.value.trim().toLowerCase();
    if (!term) return;
    let index = ids.findIndex((id) => id.toLowerCase() === term);
    if (index < 0) index = ids.findIndex((id, row) => `${id} ${descriptions[row]}`.toLowerCase().includes(term));
    if (index < 0) caption.textContent = "No protein on the map matches.";
    selectProtein(index);
  }

  function drawMap(width, isDownload) {
    const colouring = colourings[select.value];
    const scale = createColourScale(colouring, otherColour);
    const legend = drawLegend(scale.entries, width);
    const plotHeight = Math.min(width, 560);
    const plotWidth = Math.min(width, 1.5 * plotHeight);
    const height = legend.height + plotHeight;
    const positions = points.map(([x, y]) => [
      (width - plotWidth) / 2 + MAP_MARGIN + x * (plotWidth - 2 * MAP_MARGIN),
      legend.height + MAP_MARGIN + y * (plotHeight - 2 * MAP_MARGIN),
    ]);
    const radius = Math.min(5, Math.max(1.6, plotHeight / 4 / Math.sqrt(points.length)));
    const circles = positions.map(([x, y], index) =>
      createSvg("circle", { cx: x.toFixed(1), cy: y.toFixed(1), r: radius, fill: scale.getColour(colouring.values[index]) },
        createSvg("title", {}, ids[index])));
    const svg = createSvg("svg", {
      width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "font-family": "Arial, sans-serif",
      "aria-label": `Map of ${name}, coloured by ${colouring.name}`,
    }, legend.nodes, createSvg("g", { class: "points", "fill-opacity": 0.8 }, circles));
    if (isDownload) return svg;

    const marker = createSvg("circle", {
      class: "marker", r: radius + 4, fill: "none", stroke: "#1b2430", "stroke-width": 2, "pointer-events": "none",
    });
    svg.append(marker);
    moveMarker = () => {
      const [cx, cy] = positions[selectedIndex] ?? [-100, -100];
      populateNode(marker, { cx, cy }, []);
    };
    moveMarker();
    function selectNearestProtein(event) {
      const box = svg.getBoundingClientRect();
      const distances = positions.map(([x, y]) => Math.hypot(box.left + x - event.clientX, box.top + y - event.clientY));
      const minimum = Math.min(...distances);
      if (minimum <= MAX_POINTER_DISTANCE) selectProtein(distances.indexOf(minimum));
    }
    return populateNode(svg, { pointermove: selectNearestProtein, pointerdown: selectNearestProtein }, []);
  }

  function renderFigure() {
    container.replaceChildren();
    const title = `Coloured by ${colourings[select.value].name}`;
    appendFigure(container, { title, fileStem: `${name}-map`, draw: drawMap, caption, downloadWidth: 840 });
  }

  section.append(createHtml("div", { class: "toolbar" }, createHtml("label", {}, "Colour by ", select), searchBox), container);
  renderFigure();
}

appendProteinMap(document.getElementById("map"), JSON.parse(document.getElementById("map-data").textContent));
