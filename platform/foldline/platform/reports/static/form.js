"use strict";
// The server's form. No action discards the user's input, and results stay until new ones replace them.

// Human ubiquitin, UniProt P0CG48, residues 1-76 (CC BY 4.0).
const EXAMPLE = ">ubiquitin Homo sapiens\nMQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG\n";
const SAVED_FIELDS = ["text", "model", "molecule", "id_column", "sequence_column", "wild_type"];

const form = document.getElementById("request");
const fields = form.elements;
const statusLine = document.getElementById("status");
const errorBox = document.getElementById("error");
const results = document.getElementById("results");

// The tab's session storage restores the page after Back or a reload. It may be full or disabled.
function saveState(key, value) {
  try {
    sessionStorage.removeItem(key);
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch (error) {
    console.warn(`The page's ${key} cannot be saved: ${error.name}`);
  }
}

function loadState(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

const saveInput = () => saveState("input", SAVED_FIELDS.map((name) => [name, fields[name].value]));

// The radio buttons appear once there is a file. They select the input that was edited last.
function selectSource(source) {
  const hasFile = fields.file.files.length > 0;
  document.getElementById("sources").hidden = !hasFile;
  fields.source.value = hasFile ? source : "text";
}

function appendExample() {
  const text = fields.text.value.trim();
  if (!text.includes(EXAMPLE.trim())) fields.text.value = text ? `${text}\n${EXAMPLE}` : EXAMPLE;
  selectSource("text");
  saveInput();
}

// A browser may refuse to read a file that has changed since it was chosen; only choosing it again lifts that.
async function readChosenFile() {
  const [file] = fields.file.files;
  try {
    return new File([await file.arrayBuffer()], file.name);
  } catch {
    fields.file.value = "";
    throw new Error(`${file.name} has changed since you chose it, so the browser cannot read it. Choose it again.`);
  }
}

async function requestView() {
  const body = new FormData();
  if (fields.source.value === "text") body.append("text", new Blob([fields.text.value]));
  else if (fields.file.files.length) body.append("file", await readChosenFile());
  else throw new Error("Choose a file, or select the pasted text.");
  body.append("model", fields.model.value);
  const query = new URLSearchParams(SAVED_FIELDS.slice(2).map((name) => [name, fields[name].value]).filter(([, value]) => value));
  const response = await fetch(`view?${query}`, { method: "POST", body }).catch(() => {
    throw new Error("The server did not answer.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server refused the request: ${response.statusText}.`);
}

async function showView(view) {
  await showPredictions(view, results);
  statusLine.textContent = `Predicted by ${view.model}`;
}

async function submitRequest(event) {
  event.preventDefault();
  const button = form.querySelector(".primary");
  button.disabled = true;
  errorBox.hidden = true;
  statusLine.textContent = "Predicting…";
  try {
    const view = await requestView();
    saveState("view", view);
    await showView(view);
  } catch (error) {
    statusLine.textContent = results.hasChildNodes() ? "The results below are from the previous request" : "";
    errorBox.textContent = error.message;
    errorBox.hidden = false;
  } finally {
    button.disabled = false;
  }
}

for (const [name, value] of loadState("input") ?? []) fields[name].value = value;
if (!fields.model.value) fields.model.selectedIndex = 0;  // the saved model is no longer offered
const savedView = loadState("view");
if (savedView) showView(savedView);

form.addEventListener("input", saveInput);
form.addEventListener("submit", submitRequest);
fields.text.addEventListener("input", () => selectSource("text"));
fields.file.addEventListener("change", () => selectSource("file"));
document.getElementById("example").addEventListener("click", appendExample);
addEventListener("pageshow", () => selectSource(fields.text.value ? fields.source.value : "file"));
