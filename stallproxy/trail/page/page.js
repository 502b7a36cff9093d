// Clients and upstreams choose some of these words, so they only ever become text nodes.
const MAX_ROWS = 200;

function element(name, className, ...children) {
  const node = document.createElement(name);
  node.className = className;
  node.append(...children);
  return node;
}

const cell = (text, className = "") => element("td", className, text ?? "–");

function duration(ms) {
  if (ms < 59950) return `${(ms / 1000).toFixed(1).replace(".0", "")} s`;
  const seconds = Math.round(ms / 1000);
  return `${Math.floor(seconds / 60)} min` + (seconds % 60 ? ` ${seconds % 60} s` : "");
}

const share = (stream) => (stream.limit_ms ? Math.min(stream.silence_ms / stream.limit_ms, 1) : 0);

function silence(stream) {
  const fill = element("span", "");
  fill.style.width = `${share(stream) * 100}%`;
  const words = duration(stream.silence_ms) + (stream.limit_ms ? ` of ${duration(stream.limit_ms)}` : "");
  const tone = share(stream) > 2 / 3 ? "bad" : share(stream) > 1 / 3 ? "warn" : "good";
  return element("td", tone, element("span", "bar", fill), words);
}

const streamCells = (stream) => [
  cell(stream.model ?? stream.path, "text"),
  cell(stream.phase.replaceAll("_", " ")),
  silence(stream),
  cell(duration(stream.elapsed_ms), "number"),
  cell(stream.attempts, "number"),
  cell(stream.request_id, "id"),
];

function faultCells(record) {
  const tries = record.tries.filter((each) => each.fault);
  const listed = (describe) => [...new Set(tries.map(describe))].join(", ");
  return [
    cell(new Date(Date.parse(record.time) + record.duration_ms).toLocaleTimeString()),
    cell(record.model ?? record.path, "text"),
    cell(listed((each) => each.fault + (each.mid_answer ? " in mid-answer" : "")), "text"),
    cell(record.outcome.replaceAll("_", " "), record.outcome),
    cell(listed((each) => each.upstream), "text faint"),
    cell(duration(record.duration_ms), "number"),
    cell(record.request_id, "id"),
  ];
}

function show(id, items, cells) {
  const section = document.getElementById(id);
  const rows = items.slice(0, MAX_ROWS).map((item) => element("tr", "", ...cells(item)));
  section.classList.toggle("filled", items.length > 0);
  section.querySelector("small").textContent =
    items.length > MAX_ROWS ? `the ${MAX_ROWS} quietest of ${items.length}` : items.length || "";
  // Redrawing would take away an id that someone is copying.
  if (getSelection().isCollapsed || !section.contains(getSelection().anchorNode)) {
    section.querySelector("tbody").replaceChildren(...rows);
  }
}

async function refresh() {
  const state = document.getElementById("state");
  try {
    // Not a relative URL: fetch refuses one that inherits a password from the address bar.
    const url = `${location.origin}${location.pathname}page.json`;
    const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
    const { version, streams, faults } = await response.json();
    document.getElementById("version").textContent = version;
    show("streams", streams.sort((a, b) => share(b) - share(a)), streamCells);
    show("faults", faults, faultCells);
    state.textContent = "";
  } catch {
    state.textContent = "The proxy does not answer. This is what it last said.";
  }
  setTimeout(refresh, 1000);
}

refresh();
