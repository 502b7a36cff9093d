// Clients and upstreams choose some of these words, so they only ever become text nodes.
const OUTCOMES = {
  ok: ["whole", "good"],
  recovered: ["mended", "good"],
  failed: ["failed", "bad"],
  refused: ["error relayed", "warn"],
  client_gone: ["client left", "warn"],
};
const FAULTS = {
  unreachable: "could not be reached",
  stalled: "went silent",
  no_progress: "sent only keep-alives",
  truncated: "broke off",
  empty: "gave an empty answer",
  upstream_error: "reported an error",
  not_a_stream: "sent something other than a stream",
  too_large: "sent a frame that was too large",
  overloaded: "was not asked, since the proxy had too many open files",
  shutdown: "was cut off by the proxy's shutdown",
};
const TONES = { none: "good", quiet: "warn", near_limit: "bad" };

const byId = (id) => document.getElementById(id);
const dotted = (...parts) => parts.filter(Boolean).join(" · ");

function element(name, className, ...children) {
  const node = document.createElement(name);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function duration(ms) {
  if (ms < 59950) return `${(ms / 1000).toFixed(1).replace(".0", "")} s`;
  const seconds = Math.round(ms / 1000);
  return `${Math.floor(seconds / 60)} min` + (seconds % 60 ? ` ${seconds % 60} s` : "");
}

function moment(ms) {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}

// The parts of a row

function timeline(tries, total) {
  const stretch = (className, ms) => {
    const bar = element("i", className);
    bar.style.width = `${(Math.max(ms, 0) / Math.max(total, 1)) * 100}%`;
    bar.style.minWidth = className && ms > 0 ? "2px" : "";
    return bar;
  };
  const lanes = tries.map((each, index) => {
    const waiting = each.first_content_ms ?? each.duration_ms;
    const silent = Math.min(each.quiet_ms, each.duration_ms - waiting);
    const content = each.first_content_ms === null ? 0 : each.duration_ms - waiting - silent || 1;
    const track = element("span", "track", stretch("", each.start_ms), stretch("waiting", waiting),
      stretch("content", content), stretch("silent", silent));
    const label = each.backup ? `backup ${each.race === "won" ? "won" : ""}` : `attempt ${index + 1}`;
    return element("div", "lane", track, element("small", "", label));
  });
  return element("div", "timeline", ...lanes);
}

const subject = (request) =>
  element("div", "subject", element("b", "", request.model ?? request.path),
    element("small", "", dotted(request.client, request.upstream)));

function clockWords(stream) {
  if (stream.retry_in_ms !== null) return `Retrying in ${duration(stream.retry_in_ms)}`;
  if (stream.phase === "waiting_for_client") return "The client is not reading";
  if (stream.phase === "finished") return "The answer is whole";
  if (!stream.clock) return "–";
  const limit = stream.clock_limit_ms ? ` of ${duration(stream.clock_limit_ms)}` : "";
  const what = stream.clock === "silence" ? "Silent" : "No content";
  return `${what} for ${duration(stream.clock_ms)}${limit}`;
}

const streamCells = (stream) => [
  subject(stream),
  element("div", "story", element("span", TONES[stream.suspicion], clockWords(stream)),
    element("small", "id", stream.request_id)),
  element("div", "state", stream.backup ? "racing a backup" : stream.phase.replaceAll("_", " "),
    element("small", "", `open for ${duration(stream.elapsed_ms)}`)),
  timeline(stream.tries, stream.elapsed_ms),
];

function faultWords(attempt) {
  if (attempt.status >= 300) return `answered HTTP ${attempt.status}`;
  const isStall = ["stalled", "no_progress"].includes(attempt.fault) && attempt.quiet_ms;
  return (FAULTS[attempt.fault] ?? attempt.fault) + (attempt.mid_answer ? " in mid-answer" : "") +
    (isStall ? ` for ${duration(attempt.quiet_ms)}` : "");
}

function story(record) {
  const faulty = record.tries.filter((each) => each.fault || each.status >= 400);
  const faults = [...new Set(faulty.map(faultWords))];
  const sentences = faults.length ? [`The upstream ${faults.join(", and then ")}.`] : [];
  if (record.outcome === "client_gone" && record.stall_ms) {
    sentences.push(`The client gave up after ${duration(record.stall_ms)} without content.`);
  }
  return sentences.join(" ") || `The proxy itself ended it (HTTP ${record.status}): see its log.`;
}

function problemCells(record) {
  const [words, tone] = record.outcome === "ok" ? ["relayed as it was", "warn"] : OUTCOMES[record.outcome];
  return [
    subject(record),
    element("div", "story", story(record), element("small", "id", record.request_id)),
    element("div", "state", element("span", tone, words),
      element("small", "", moment(Date.parse(record.time) + record.duration_ms))),
    timeline(record.tries, record.duration_ms),
  ];
}

function upstreamLine(upstream) {
  const mode = (words) => element("span", "mode warn", words);
  return element("li", "", `${location.origin}${upstream.prefix} → `,
    element("b", "", upstream.url), upstream.fallbacks.map((url) => `, then ${url}`).join(""), " ",
    upstream.observe && mode("observing only"),
    upstream.race_after.length && mode(`racing: ${upstream.race_after.join(", ")}`));
}

function totals({ began, outcomes }) {
  const since = `since ${moment(Date.parse(began))}`;
  const count = Object.values(outcomes).reduce((a, b) => a + b, 0);
  if (!count) return [element("span", "faint", `No request has ended ${since}.`)];
  const parts = Object.entries(OUTCOMES).filter(([name]) => outcomes[name])
    .flatMap(([name, [words, tone]]) => [", ", element("span", tone, `${outcomes[name]} ${words}`)]);
  return [`${count} request${count === 1 ? "" : "s"} ${since}: `, ...parts.slice(1)];
}

// Drawing. Only what has changed is touched, so that a selection survives and nothing has to freeze.

function patch(parent, wanted) {
  const fresh = [...element("div", "", ...wanted).childNodes];
  [...parent.childNodes].slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (old?.isEqualNode(node)) return;
    if (!old) return parent.append(node);
    if (old.nodeName !== node.nodeName || !node.tagName) return old.replaceWith(node);
    old.className = node.className;
    old.style.cssText = node.style.cssText;
    patch(old, [...node.childNodes]);
  });
}

function show(id, items, cells, count, shortened) {
  const list = byId(id).querySelector("ol");
  const existing = new Map([...list.children].map((row) => [row.dataset.id, row]));
  const rows = items.map((item) => {
    const row = existing.get(item.request_id) ?? element("li", "");
    existing.delete((row.dataset.id = item.request_id));
    patch(row, cells(item));
    return row;
  });
  existing.forEach((row) => row.remove());
  let next = list.firstElementChild;
  for (const row of rows) {
    // Moving a row would lose a selection in it, so the others move around it.
    if (row === next || row.contains(getSelection().anchorNode)) next = row.nextElementSibling;
    else list.insertBefore(row, next);
  }
  patch(byId(id).querySelector("h2 small"), [count > items.length ? shortened : `${count || ""}`]);
}

function draw(page) {
  const { streams, stream_count: open, faults, fault_count: problems } = page;
  patch(byId("version"), [page.version]);
  patch(byId("upstreams"), page.upstreams.map(upstreamLine));
  patch(byId("totals"), totals(page));
  show("streams", streams, streamCells, open, `the ${streams.length} most suspicious of ${open}`);
  show("problems", faults, problemCells, problems, `the last ${faults.length} of ${problems}`);
}

async function poll() {
  // Not a relative URL: fetch refuses one that inherits a password from the address bar.
  const url = `${location.origin}${location.pathname}page.json`;
  const response = await fetch(url, { signal: AbortSignal.timeout(5000) }).catch(() => null);
  const page = response?.ok ? await response.json().catch(() => null) : null;
  const isRefused = response?.status === 401;
  byId("refused").hidden = !isRefused;
  byId("lost").hidden = Boolean(page) || isRefused;
  document.querySelector("main").classList.toggle("stale", !page);
  setTimeout(poll, 1000);
  if (page) draw(page);
}

poll();
