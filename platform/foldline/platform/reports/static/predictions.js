"use strict";
// The view of predictions that the report and the server's page share.

const MIN_PROTEINS_FOR_CHARTS = 20;
const MAX_BARS = 8;
const MIN_DISORDERED_FRACTION = 0.3;

const formatTitle = (name) => (name === "cath" ? "CATH" : name[0].toUpperCase() + name.slice(1).replaceAll("_", " "));

const joinTexts = (...texts) => texts.filter(Boolean).join(" ");

async function decompressData(encoded) {
  const text = atob(encoded);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// The cells of a TSV line, without their quotes or the apostrophe that protects text from a spreadsheet.
function splitCells(line) {
  const cells = line.includes('"')
    ? [...line.matchAll(/("(?:[^"]|"")*"|[^\t\n]*)[\t\n]/g)].map(([, cell]) => cell.replace(/^"(.*)"$/s, "$1").replaceAll('""', '"'))
    : line.slice(0, -1).split("\t");
  return cells.map((cell) => cell.replace(/^'(?=\s*[=+\-@])/, ""));
}

// One protein. Its tracks and domains are built on first use, since only a page of proteins is ever drawn.
class Protein {
  #tracks;

  constructor(view, data, index) {
    this.view = view;
    this.data = data;
    this.index = index;
    this.id = data.ids[index];
    this.description = data.descriptions[index];
    this.sequence = data.sequences[index];
    this.length = this.sequence.length;
  }

  getOutput(name) {
    return this.data.outputs[name]?.[this.index] ?? null;
  }

  // The outputs of a model that finds domains. Another model's target may have the same name.
  getDetail(name) {
    return this.view.columns.some((column) => column.name === name) ? null : this.getOutput(name);
  }

  get tracks() {
    if (!this.#tracks) {
      const table = this.data.downloads[0];
      const names = splitCells(table.header);
      const cells = splitCells(table.records[this.index]);
      this.#tracks = this.view.tracks.map((track) => {
        const renamedIndex = names.indexOf(`predicted_${track.name}`);
        const text = cells[renamedIndex < 0 ? names.indexOf(track.name) : renamedIndex];
        return { ...track, values: track.kind === "values" ? text.split(";").map(Number) : text };
      });
    }
    return this.#tracks;
  }

  get domains() {
    const colours = new Map(this.view.columns[0]?.colours);
    return (this.getDetail("domains") ?? []).map((domain) => ({
      ...domain,
      colour: colours.get(domain.class) ?? COIL_COLOUR,
      span: domain.ranges.map((range) => `${range.start}–${range.end}`).join(", "),
    }));
  }

  get regions() {
    const helixCount = this.getDetail("tm_helices");
    const strandCount = this.getDetail("tm_strands");
    const disorderedFraction = this.getDetail("disorder_fraction");
    return [
      this.getDetail("signal_peptide") && "signal peptide",
      helixCount && `${helixCount} transmembrane ${helixCount > 1 ? "helices" : "helix"}`,
      strandCount && `${strandCount} transmembrane ${strandCount > 1 ? "strands" : "strand"}`,
      disorderedFraction >= MIN_DISORDERED_FRACTION && `${formatPercent(disorderedFraction)} disordered`,
    ].filter(Boolean);
  }
}

const drawDot = (colour) => createSvg("svg", { width: 10, height: 10 }, createSvg("circle", { cx: 5, cy: 5, r: 5, fill: colour }));

// Confidences have three decimals in every output, so that nothing is rounded twice.
const formatConfidence = (value) => (value === null || value === undefined ? "" : value.toFixed(3));

function renderDomainTable(domains) {
  const renderLabel = (id, name, confidence) =>
    [id, confidence !== undefined && ` (${formatConfidence(confidence)})`, name && createHtml("small", {}, name)];
  const columns = [
    ["Domain", "ranges", (domain) => domain.span],
    ["Class", "class", (domain) => [drawDot(domain.colour), renderLabel(domain.class, "", domain.class_confidence)]],
    ["Fold", "fold", (domain) => renderLabel(domain.fold, domain.fold_name, domain.fold_confidence)],
    ["Superfamily", "superfamily", (domain) => renderLabel(domain.superfamily, domain.superfamily_name)],
    ["Nearest domain", "nearest_domain", (domain) => joinTexts(domain.nearest_domain, domain.cath_nearest_domain).replace(" ", ", ")],
    ["CATH", "cath", (domain) => renderLabel(domain.cath, domain.cath_name, domain.cath_confidence)],
  ].filter(([, key]) => key in domains[0]);
  return createHtml("div", { class: "domains" }, createHtml("table", { class: "stacked" },
    createHtml("thead", {}, createHtml("tr", {}, columns.map(([title]) => createHtml("th", {}, title)))),
    createHtml("tbody", {}, domains.map((domain) => createHtml("tr", {},
      columns.map(([title, , renderCell]) => createHtml("td", { "data-title": title }, renderCell(domain))))))));
}

function renderProteinDetails(protein, cell) {
  const hasTracks = protein.tracks.length > 0;
  if (hasTracks) {
    const draw = (width, isDownload) => drawOverview(protein, width, isDownload);
    appendFigure(cell, { title: protein.id, fileStem: `${protein.id}.track`, draw, downloadWidth: 720 });
  }
  if (protein.domains.length) cell.append(renderDomainTable(protein.domains));
  const runnersUp = (protein.getDetail("runners_up") ?? []).map(({ fold, confidence }) => `${fold} (${formatConfidence(confidence)})`);
  const note = joinTexts(
    protein.getDetail("domains")?.length === 0 && "No domain was found.",
    runnersUp.length && `Other candidate folds: ${runnersUp.join("; ")}.`,
    protein.getDetail("signal_peptide") && `Signal peptide: residues 1–${protein.getDetail("signal_peptide")}.`);
  if (note) cell.append(createHtml("p", { class: "note evidence" }, note));

  const section = createHtml("details", { open: hasTracks ? undefined : "" }, createHtml("summary", {}, "Residue by residue"));
  cell.append(section);
  appendFigure(section, {
    title: "Sequence",
    fileStem: `${protein.id}.sequence`,
    draw: (width, isDownload) => drawSequence(protein, width, isDownload),
    caption: joinTexts(protein.domains.length && "Letters are shaded by domain.", hasTracks && "The tracks are in the order above."),
    downloadWidth: 640,
  });
}

// The table's columns for one predicted value: the value, and its confidence if it has one.
function createOutputColumns({ name, kind, confidence, names, colours }) {
  const title = formatTitle(name);
  if (kind === "number") return [{ title, className: "number", getValue: (protein) => protein.getOutput(name) }];
  const colourByLabel = new Map(colours);
  const listValues = (protein, column) => [protein.getOutput(column) ?? []].flat();
  const renderLabel = (label) => [colourByLabel.has(label) && drawDot(colourByLabel.get(label)), label];
  const renderLines = (lines) => (kind === "labels" ? lines.map((line) => createHtml("div", {}, line)) : lines);
  const columns = [{
    title,
    className: colours.length ? "label" : "label name",
    getValue: (protein) => listValues(protein, name).join(";"),
    renderCell: (protein) => [
      renderLines(listValues(protein, name).map(renderLabel)),
      !listValues(protein, name).length && createHtml("small", {}, "none"),
      protein.getOutput(names) && createHtml("small", { title: protein.getOutput(names) }, protein.getOutput(names)),
    ],
  }];
  if (confidence) {
    columns.push({
      title: "confidence",
      qualifier: title,
      className: "number confidence",
      getValue: (protein) => (listValues(protein, confidence).length ? Math.max(...listValues(protein, confidence)) : null),
      renderCell: (protein) => renderLines(listValues(protein, confidence).map(formatConfidence)),
    });
  }
  return columns;
}

// Sorts by the mean of a numeric track, and otherwise by the fraction of helix or of the last class.
function createTrackColumn(track) {
  const sortState = track.kind === "structure" ? "H" : track.colours?.at(-1)?.[0];
  function getValue(protein) {
    const { values } = protein.tracks[0];
    const sum = track.kind === "values" ? values.reduce((total, value) => total + value, 0) : values.split(sortState).length - 1;
    return sum / protein.length;
  }
  const renderCell = (protein) =>
    [drawThumbnail(protein), protein.regions.length > 0 && createHtml("small", { title: protein.regions.join(", ") }, protein.regions.join(", "))];
  return { title: formatTitle(track.title), className: "thumbnail", getValue, renderCell };
}

function listDownloads(view, data) {
  const createDownload = ({ title, format, stem, header }, getRecord) => ({
    title: `${title} (${format.toUpperCase()})`,
    download: (proteins) => downloadText(`${stem}.${format}`, "text/plain", header + proteins.map(getRecord).join("")),
  });
  const downloads = data.downloads.map((file) => createDownload(file, (protein) => file.records[protein.index]));
  if (view.tracks[0]?.kind === "structure") {
    const file = { title: "Secondary structure", format: "fasta", stem: "secondary-structure", header: "" };
    const formatRecord = (protein) => {
      const title = `${protein.id} ${protein.description} model=${view.reference}`.trim().replace(/\s+/g, " ");
      return `>${title}\n${protein.tracks[0].values}\n`;
    };
    downloads.splice(1, 0, createDownload(file, formatRecord));
  }
  return downloads;
}

function countLabels(column, proteins) {
  const rowsByLabel = new Map();
  const colours = new Map(column.colours);
  for (const protein of proteins) {
    for (const label of [protein.getOutput(column.name)].flat()) {
      if (!rowsByLabel.has(label)) {
        rowsByLabel.set(label, [joinTexts(label, protein.getOutput(column.names)), 0, colours.get(label) ?? MUTED_COLOUR]);
      }
      rowsByLabel.get(label)[1] += 1;
    }
  }
  return [...rowsByLabel.values()].sort((first, second) => second[1] - first[1]);
}

function computeHistogram(column, proteins) {
  const values = proteins.map((protein) => protein.getOutput(column.name)).filter((value) => value !== null).sort((a, b) => a - b);
  const binWidth = (values.at(-1) - values[0]) / MAX_BARS;
  if (!binWidth) return [];
  const formatEdge = (index) => Number((values[0] + index * binWidth).toPrecision(4));
  const rows = Array.from({ length: MAX_BARS }, (_, index) => [`${formatEdge(index)} to ${formatEdge(index + 1)}`, 0, STRAND_COLOUR]);
  for (const value of values) rows[Math.min(MAX_BARS - 1, Math.floor((value - values[0]) / binWidth))][1] += 1;
  return rows;
}

function appendChart(parent, column, proteins) {
  const rows = column.kind === "number" ? computeHistogram(column, proteins) : countLabels(column, proteins);
  if (!rows.length) return;
  let title = `Proteins by ${column.name === "cath" ? "CATH" : column.name}`;
  if (rows.length > MAX_BARS) title += `: the commonest ${MAX_BARS} of ${formatCount(rows.length)}`;
  const draw = (width) => drawBarChart(rows.slice(0, MAX_BARS), proteins.length, width, title);
  appendFigure(parent, { title, fileStem: column.name, draw, downloadWidth: 520 });
}

function listSearchTerms(protein) {
  const labelColumns = protein.view.columns.filter((column) => column.kind !== "number");
  const domainKeys = ["class", "fold", "fold_name", "superfamily", "superfamily_name", "nearest_domain", "cath", "cath_name"];
  return [
    protein.id,
    protein.description,
    labelColumns.map((column) => [protein.getOutput(column.name), protein.getOutput(column.names)]),
    protein.getDetail("superfamily"),
    (protein.getDetail("domains") ?? []).map((domain) => domainKeys.map((key) => domain[key])),
    protein.regions,
  ].flat(2);
}

async function showPredictions(view, root) {
  const data = await decompressData(view.data);
  const proteins = data.ids.map((_, index) => new Protein(view, data, index));
  const renderName = (protein) => [
    createHtml("button", { type: "button", class: "expand", title: protein.id }, protein.id),
    protein.description && createHtml("small", {}, protein.description),
  ];
  const columns = [
    { title: "Protein", className: "name", getValue: (protein) => protein.id, renderCell: renderName },
    { title: "Length", className: "number", getValue: (protein) => protein.length, renderCell: (protein) => formatCount(protein.length) },
    ...view.columns.flatMap(createOutputColumns),
    ...view.tracks.slice(0, 1).map(createTrackColumn),
  ];
  const tiles = view.tiles.map(([title, value]) => createHtml("div", {}, createHtml("dt", {}, title), createHtml("dd", {}, value)));
  const charts = createHtml("div", { class: "figures charts" });
  root.replaceChildren(
    createHtml("dl", { class: "tiles" }, tiles),
    charts,
    proteins.length ? createTable({
      rows: proteins,
      columns,
      listSearchTerms,
      renderDetails: renderProteinDetails,
      downloads: listDownloads(view, data),
      pageSize: 50,
      noun: "protein",
      placeholder: "Search ids and predictions",
    }) : createHtml("p", { class: "note empty" }, "The input has no sequences."));
  if (proteins.length >= MIN_PROTEINS_FOR_CHARTS) {
    for (const column of view.columns) appendChart(charts, column, proteins);
  }
}

const embeddedView = document.getElementById("view");
if (embeddedView) showPredictions(JSON.parse(embeddedView.textContent), document.getElementById("results"));
