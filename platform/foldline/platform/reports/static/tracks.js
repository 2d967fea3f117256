"use strict";
// Drawings of one protein. Styles are attributes, so that a downloaded SVG looks the same in any editor.
// Throughout, scaleX(index) is the left edge of a residue, and [start, stop) is the range of residues to draw.

const TEXT_COLOUR = "#1b2430";
const MUTED_COLOUR = "#566170";
const COIL_COLOUR = "#8d97a3";
const LIGHT_COLOUR = "#d5dbe2";
const BACKGROUND_COLOUR = "#f1f4f7";
const HELIX_COLOUR = "#d55e00";
const STRAND_COLOUR = "#0072b2";
const SANS_FONT = "Arial, Helvetica, sans-serif";
const MONO_FONT = "Menlo, Consolas, 'Liberation Mono', monospace";
const MIN_RELIABLE_CONFIDENCE = 0.5;
// By state: the legend's text, the colour, and the top and height of its box as fractions of the track's height.
const TOPOLOGY_STYLES = new Map([
  ["S", ["Signal peptide", "#cc79a7", 0, 1]],
  ["H", ["Membrane helix", "#e69f00", 0, 1]],
  ["B", ["Membrane strand", "#56b4e9", 0, 1]],
  ["o", ["Outside", MUTED_COLOUR, 0, 0.14]],
  ["i", ["Inside", MUTED_COLOUR, 0.86, 0.14]],
]);
const DISORDER_STYLES = new Map([["D", ["Disordered", "#009e73", 0, 1]]]);

const roundCoordinate = (value) => Math.round(value * 100) / 100;

const drawText = (x, y, text, attributes = {}) =>
  createSvg("text", { x: roundCoordinate(x), y, fill: MUTED_COLOUR, ...attributes }, text);

const drawBox = (x, y, width, height, attributes) => createSvg("rect", {
  x: roundCoordinate(x), y: roundCoordinate(y), width: roundCoordinate(width), height: roundCoordinate(height), ...attributes,
});

const drawLine = (path, colour, width = 1) => createSvg("path", { d: path, fill: "none", stroke: colour, "stroke-width": width });

function createCanvas(width, height, title, ...children) {
  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return createSvg("svg", { ...frame, "font-family": SANS_FONT, "font-size": 12 }, children);
}

const textMetrics = document.createElement("canvas").getContext("2d");
textMetrics.font = `12px ${SANS_FONT}`;
const measureText = (text) => textMetrics.measureText(text).width;

function truncateText(text, maxWidth) {
  if (measureText(text) <= maxWidth) return text;
  const characters = [...text].slice(0, 200);
  while (characters.length && measureText(`${characters.join("")}…`) > maxWidth) characters.pop();
  return `${characters.join("")}…`;
}

// Helices as rods and strands as arrows, centred on y.
function drawCartoon(states, scaleX, y, halfHeight, start = 0, stop = states.length) {
  let helices = "";
  let strands = "";
  for (const run of states.slice(start, stop).matchAll(/H+|E+/g)) {
    const runStop = start + run.index + run[0].length;
    const left = roundCoordinate(scaleX(start + run.index));
    const right = roundCoordinate(scaleX(runStop));
    const top = y - halfHeight;
    const bottom = y + halfHeight;
    if (run[0][0] === "H") {
      const radius = roundCoordinate(Math.min(halfHeight * 0.55, (right - left) / 3));
      const drawCorner = (dx, dy) => `a${radius} ${radius} 0 0 1 ${dx * radius} ${dy * radius}`;
      helices += `M${roundCoordinate(left + radius)} ${top}H${roundCoordinate(right - radius)}${drawCorner(1, 1)}`;
      helices += `V${roundCoordinate(bottom - radius)}${drawCorner(-1, 1)}H${roundCoordinate(left + radius)}`;
      helices += `${drawCorner(-1, -1)}V${roundCoordinate(top + radius)}${drawCorner(1, -1)}z`;
    } else {
      const continuesOnNextLine = states[stop] === "E" && runStop === stop;
      const shaft = halfHeight * 0.62;
      const headLength = continuesOnNextLine ? 0 : Math.min(halfHeight * 1.3, (right - left) * 0.6);
      const neck = roundCoordinate(right - headLength);
      const head = continuesOnNextLine ? "" : `V${y - halfHeight * 1.2}L${right} ${y}L${neck} ${y + halfHeight * 1.2}`;
      strands += `M${left} ${roundCoordinate(y - shaft)}H${neck}${head}V${roundCoordinate(y + shaft)}H${left}z`;
    }
  }
  return [
    drawLine(`M${roundCoordinate(scaleX(start))} ${y}H${roundCoordinate(scaleX(stop))}`, COIL_COLOUR, halfHeight > 5 ? 1.5 : 1),
    createSvg("path", { d: helices, fill: HELIX_COLOUR, class: "helices" }),
    createSvg("path", { d: strands, fill: STRAND_COLOUR, class: "strands" }),
  ];
}

// A stepped area of getFraction(index), from 0 to 1, averaged where several residues share a pixel.
function drawArea(getFraction, scaleX, top, height, start, stop, attributes) {
  const step = Math.max(1, Math.floor(1 / (scaleX(1) - scaleX(0))));
  const bottom = top + height;
  let path = `M${roundCoordinate(scaleX(start))} ${bottom}`;
  for (let binStart = start; binStart < stop; binStart += step) {
    const binStop = Math.min(binStart + step, stop);
    let sum = 0;
    for (let index = binStart; index < binStop; index++) sum += getFraction(index) || 0;
    path += `V${roundCoordinate(bottom - (sum / (binStop - binStart)) * height)}H${roundCoordinate(scaleX(binStop))}`;
  }
  return [
    drawBox(scaleX(start), top, scaleX(stop) - scaleX(start), height, { fill: BACKGROUND_COLOUR }),
    createSvg("path", { d: `${path}V${bottom}z`, ...attributes }),
  ];
}

// A box for each run of a state that `styles` has.
function drawRuns(states, styles, scaleX, top, height, start, stop) {
  const boxes = [drawBox(scaleX(start), top, scaleX(stop) - scaleX(start), height, { fill: BACKGROUND_COLOUR })];
  for (const run of states.slice(start, stop).matchAll(/(.)\1*/g)) {
    if (!styles.has(run[1])) continue;
    const [name, colour, offset, fraction] = styles.get(run[1]);
    const left = scaleX(start + run.index);
    const width = scaleX(start + run.index + run[0].length) - left;
    boxes.push(drawBox(left, top + offset * height, width, fraction * height, { fill: colour, "data-state": name }));
  }
  return boxes;
}

function getStateStyles(track) {
  if (track.kind === "topology") return TOPOLOGY_STYLES;
  if (track.kind === "disorder") return DISORDER_STYLES;
  return new Map((track.colours ?? []).map(([state, colour]) => [state, [state, colour, 0, 1]]));
}

function drawTrack(track, scaleX, top, height, start = 0, stop = track.values.length) {
  const { kind, values } = track;
  let shapes;
  if (kind === "structure") {
    shapes = drawCartoon(values, scaleX, top + height / 2, height * 0.4, start, stop);
  } else if (kind === "confidence") {
    const getFraction = (index) => (Number(values[index]) + 0.5) / 10;
    shapes = drawArea(getFraction, scaleX, top, height, start, stop, { fill: "#c3ccd6", class: "confidence" });
  } else if (kind === "values") {
    const [minimum, maximum] = track.range;
    const getFraction = (index) => (values[index] - minimum) / (maximum - minimum);
    shapes = drawArea(getFraction, scaleX, top, height, start, stop, { fill: STRAND_COLOUR, class: "values" });
  } else {
    shapes = drawRuns(values, getStateStyles(track), scaleX, top, height, start, stop);
  }
  return createSvg("g", { "data-track": track.name }, shapes);
}

// A topology or disorder track in which nothing was predicted is omitted.
const listVisibleTracks = (protein) => protein.tracks.filter((track) =>
  !["topology", "disorder"].includes(track.kind) || /[SHBD]/.test(track.values));

const isUncertain = (domain) => domain.fold === "unassigned" || domain.fold_confidence < MIN_RELIABLE_CONFIDENCE;

function drawDomainBars(domains, scaleX, y, height, start, stop, opacity) {
  return domains.flatMap((domain) => domain.ranges
    .filter((range) => range.end > start && range.start <= stop)
    .map((range) => {
      const left = scaleX(Math.max(range.start - 1, start));
      const style = { fill: domain.colour, "fill-opacity": isUncertain(domain) ? opacity / 4 : opacity, rx: 2 };
      return drawBox(left, y, scaleX(Math.min(range.end, stop)) - left, height, style);
    }));
}

function drawThumbnail(protein, width = 180) {
  const scaleX = (index) => (index * width) / protein.length;
  const shapes = [
    drawTrack(protein.tracks[0], scaleX, 1, 12),
    drawDomainBars(protein.domains, scaleX, 16, 3, 0, protein.length, 0.55),
  ];
  const canvas = createCanvas(width, 20, `${protein.tracks[0].title} along the chain`, shapes);
  return populateNode(canvas, { preserveAspectRatio: "none" }, []);
}

// Returns the shapes and the y of the last line. Entries wrap at `right`.
function drawLegend(tracks, left, right, y) {
  const entries = [];
  for (const track of tracks) {
    if (track.kind === "structure") {
      for (const [state, name] of [["H", "Helix"], ["E", "Strand"], ["C", "Coil"]]) entries.push([name, { ...track, values: state }]);
    } else if (track.kind === "values") {
      const bounds = track.range.map((bound) => Number(bound.toPrecision(3))).join(" to ");
      entries.push([`${track.title}: ${bounds}`, { ...track, values: [track.range[0], (track.range[0] + track.range[1]) / 2, track.range[1]] }]);
    } else {
      for (const [state, [name]] of getStateStyles(track)) {
        if (track.values.includes(state)) entries.push([name, { ...track, values: state }]);
      }
    }
  }
  const shapes = [];
  let x = left;
  for (const [name, sample] of entries) {
    const width = 28 + measureText(name);
    if (x > left && x + width > right) {
      x = left;
      y += 20;
    }
    const sampleLeft = x;
    const scaleX = (index) => sampleLeft + (22 * index) / sample.values.length;
    shapes.push(drawTrack({ ...sample, name: undefined }, scaleX, y - 11, 13), drawText(x + 28, y, name));
    x += width + 18;
  }
  return [createSvg("g", { class: "legend" }, shapes), y];
}

function drawAxis(length, scaleX, y) {
  const minStep = Math.max(1, length / ((scaleX(length) - scaleX(0)) / 70));
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep) * magnitude;
  const ticks = [1];
  for (let position = step; position < length; position += step) {
    if (position > 1 && scaleX(length) - scaleX(position) > 44) ticks.push(position);
  }
  if (length > 1) ticks.push(length);
  const marks = ticks.map((position) => `M${roundCoordinate(scaleX(position - 0.5))} ${y}v4`).join("");
  return [
    drawLine(`M${scaleX(0)} ${y}H${roundCoordinate(scaleX(length))}${marks}`, MUTED_COLOUR),
    ticks.map((position) =>
      drawText(scaleX(position - 0.5), y + 17, formatCount(position), { "text-anchor": "middle", "font-size": 11 })),
  ];
}

function drawLabelledDomain(domain, scaleX, y) {
  const spans = domain.ranges.map((range) => [scaleX(range.start - 1), scaleX(range.end)]);
  const [left, right] = spans.reduce((widest, span) => (span[1] - span[0] > widest[1] - widest[0] ? span : widest));
  const availableWidth = right - left - 8;
  const fullName = `${domain.fold} ${domain.fold_name}`.trim();
  let text = availableWidth > measureText(domain.fold) + 50 ? truncateText(fullName, availableWidth) : domain.fold;
  const style = { rx: 4, fill: domain.colour, "fill-opacity": 0.2, stroke: domain.colour, "stroke-width": 1.2 };
  if (isUncertain(domain)) {  // the uncertainty must show in a figure that has left the page
    text = domain.fold === "unassigned" ? domain.fold : `${domain.fold}?`;
    Object.assign(style, { "fill-opacity": 0, "stroke-dasharray": "4 3" });
  }
  const links = spans.slice(1).map(([start], index) =>
    drawLine(`M${roundCoordinate(spans[index][1])} ${y}v-5H${roundCoordinate(start)}v5`, domain.colour));
  return createSvg("g", { class: "domain" },
    createSvg("title", {}, `${fullName}: ${domain.span}`),
    links,
    spans.map(([start, stop]) => drawBox(start, y, stop - start, 24, style)),
    measureText(text) <= availableWidth + 6 && drawText((left + right) / 2, y + 16, text, { "text-anchor": "middle", fill: TEXT_COLOUR }));
}

// The page shows a protein's id as a heading; a downloaded file has to carry it itself.
const drawHeading = (protein, width) =>
  drawText(6, 16, truncateText(protein.id, (width - 12) / 1.1), { fill: TEXT_COLOUR, "font-weight": "bold" });

// The whole chain on one line.
function drawOverview(protein, width, hasHeading) {
  const left = width < 520 ? 6 : 84;
  const scaleX = (index) => left + (index * (width - left - 20)) / protein.length;
  const drawTitle = (y, text) => left > 6 && drawText(left - 12, y, truncateText(text, left - 14), { "text-anchor": "end" });
  const tracks = listVisibleTracks(protein);
  const shapes = [hasHeading && drawHeading(protein, width)];
  let y = hasHeading ? 32 : 8;
  if (protein.domains.length) {
    shapes.push(drawTitle(y + 16, "Domains"), protein.domains.map((domain) => drawLabelledDomain(domain, scaleX, y)));
    y += 32;
  }
  for (const track of tracks) {
    const height = { structure: 20, confidence: 26, values: 48, disorder: 12 }[track.kind] ?? 18;
    shapes.push(drawTitle(y + height / 2 + 4, track.title), drawTrack(track, scaleX, y, height));
    y += height + 8;
  }
  const [legend, legendY] = drawLegend(tracks, left, width, y + 38);
  return createCanvas(width, legendY + 6, `Track of ${protein.id}`, shapes, drawAxis(protein.length, scaleX, y - 4), legend);
}

// The chain in wrapped lines, with a letter for each residue above its tracks.
function drawSequence(protein, width, hasHeading) {
  const residueWidth = 9.6;
  const left = 12 + 7 * String(protein.length).length;
  const lineLength = Math.max(10, 10 * Math.floor((width - left) / residueWidth / 10));
  const canvasWidth = Math.ceil(left + lineLength * residueWidth);
  const tracks = listVisibleTracks(protein);
  const shapes = [hasHeading && drawHeading(protein, canvasWidth)];
  let y = hasHeading ? 26 : 0;
  for (let start = 0; start < protein.length; start += lineLength) {
    const stop = Math.min(start + lineLength, protein.length);
    const scaleX = (index) => left + (index - start) * residueWidth;
    const positions = Array.from({ length: stop - start }, (_, offset) => roundCoordinate(scaleX(start + offset) + 0.9));
    const letterStyle = { x: positions.join(" "), y: y + 14, fill: TEXT_COLOUR, "font-family": MONO_FONT, "font-size": 13 };
    shapes.push(
      drawDomainBars(protein.domains, scaleX, y + 1, 17, start, stop, 0.2),
      drawText(left - 8, y + 14, String(start + 1), { "text-anchor": "end", "font-size": 11 }),
      createSvg("text", letterStyle, protein.sequence.slice(start, stop)));
    y += 20;
    for (const track of tracks) {
      const height = { structure: 14, values: 24, disorder: 5 }[track.kind] ?? 10;
      shapes.push(drawTrack(track, scaleX, y, height, start, stop));
      y += height + 2;
    }
    y += tracks.length ? 12 : 4;
  }
  return createCanvas(canvasWidth, y, `Sequence of ${protein.id}`, shapes);
}

// Rows of [name, count, colour] as horizontal bars. Both margins are measured from their texts.
function drawBarChart(rows, total, width, title) {
  const notes = rows.map(([, count]) => `${formatCount(count)} (${formatPercent(count / total)})`);
  const nameWidth = Math.min(width * 0.5, Math.max(...rows.map(([name]) => measureText(name))));
  const left = nameWidth + 14;
  const maxLength = width - left - Math.max(...notes.map(measureText)) - 12;
  const maxCount = Math.max(...rows.map(([, count]) => count));
  return createCanvas(width, rows.length * 22, title, rows.map(([name, count, colour], index) => {
    const length = Math.max(1, (count / maxCount) * maxLength);
    const y = index * 22;
    return [
      drawText(left - 8, y + 15, truncateText(name, nameWidth), { "text-anchor": "end", fill: TEXT_COLOUR }),
      drawBox(left, y + 4, length, 14, { fill: colour, rx: 2 }),
      drawText(left + length + 6, y + 15, notes[index]),
    ];
  }));
}
