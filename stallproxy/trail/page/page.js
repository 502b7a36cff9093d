// The proxy sends the words, and this draws them. Clients and upstreams choose some of those words,
// so they only ever become text nodes.

const byId = (id) => document.getElementById(id);

function element(name, className, ...children) {
  const node = document.createElement(name);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const words = (name, { text, tone }) => element(name, tone ?? "", text);

function moment(ms) {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}

// The parts of the page

function timeline({ lanes, duration_ms: total }) {
  const stretch = (className, ms) => {
    const bar = element("i", className);
    bar.style.width = `${(Math.max(ms, 0) / Math.max(total, 1)) * 100}%`;
    bar.style.minWidth = className && ms > 0 ? "2px" : "";
    return bar;
  };
  const draw = (lane) => {
    const stretches = ["waiting", "content", "silent"].map((kind) => stretch(kind, lane[kind]));
    const track = element("span", "track", stretch("", lane.start), ...stretches);
    return element("div", "lane", track, element("small", "", lane.name));
  };
  return element("div", "timeline", ...lanes.map(draw));
}

// The id comes right after the title, which never changes, so that it stays in its place.
const cells = (row) => [
  element("div", "subject", element("b", "", row.title), element("small", "id", row.request_id),
    element("small", "", row.detail)),
  element("div", "story", ...row.story.map((line) => words("p", line))),
  element("div", "state", words("span", row.state),
    element("small", "", row.ended && moment(row.ended * 1000)), element("small", "", row.note)),
  timeline(row),
];

const mode = (text) => element("span", "mode warn", text);

function upstreamLine(upstream) {
  return element("li", "", `${location.origin}${upstream.prefix} → `,
    element("b", "", upstream.url), upstream.fallbacks.map((url) => `, then ${url}`).join(""), " ",
    upstream.observe && mode("observing only"),
    upstream.race_after.length && mode(`racing: ${upstream.race_after.join(", ")}`));
}

function hostLines({ hosts, observe }) {
  if (!hosts) return [];
  return [
    element("li", "", "Watched: ", element("b", "", hosts.watched.join(", ") || "no host yet"), " ",
      observe && mode("observing only")),
    hosts.tunnelled.length && element("li", "faint", `Tunnelled unseen: ${hosts.tunnelled.join(", ")}`),
  ];
}

function totals({ began, totals: { requests, parts, cost } }) {
  const since = `since ${moment(Date.parse(began))}`;
  if (!parts.length) return [element("span", "faint", `No request has ended ${since}.`)];
  const listed = parts.flatMap((part) => [", ", words("span", part)]).slice(1);
  return [`${requests} ${since}: `, ...listed, cost && "; ", element("span", "", cost)];
}

// Drawing. Only what has changed is touched, and never the text that is selected.

function patch(parent, wanted) {
  const fresh = [...element("div", "", ...wanted).childNodes];
  [...parent.childNodes].slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (old?.isEqualNode(node)) return;
    if (!old) {
      parent.append(node);
    } else if (node.tagName && node.tagName === old.tagName) {
      old.className = node.className;
      old.style.cssText = node.style.cssText;
      patch(old, [...node.childNodes]);
    } else if (!isSelected(old)) {
      old.replaceWith(node);
    }
  });
}

function isSelected(node) {
  return !getSelection().isCollapsed && getSelection().containsNode(node, true);
}

// Someone who points at a row or has selected text is about to copy it, so nothing may move.
function mustHoldStill() {
  const hasPointer = matchMedia("(hover: hover)").matches; // on a touch screen, :hover sticks
  const isPointedAt = hasPointer && document.querySelector("section li:hover") !== null;
  return isPointedAt || isSelected(document.querySelector("main"));
}

function fixHeights(isFixed) {
  const blocks = [...document.querySelectorAll("#summary, section h2, section li")];
  const heights = blocks.map((block) => (isFixed ? `${block.getBoundingClientRect().height}px` : ""));
  blocks.forEach((block, index) => (block.style.height = heights[index]));
}

function drawRows(id, rows) {
  const list = byId(id).querySelector("ol");
  const shown = new Map([...list.children].map((item) => [item.dataset.id, item]));
  const items = rows.map((row) => {
    const item = shown.get(row.request_id) ?? element("li", "");
    item.dataset.id = row.request_id;
    patch(item, cells(row));
    return item;
  });
  const isInOrder = items.length === shown.size && items.every((item, at) => item === list.children[at]);
  if (!isInOrder) list.replaceChildren(...items);
}

// The clocks go on, but no row comes, goes or changes its place.
function updateStreamsInPlace({ rows, is_complete: isComplete }) {
  const open = new Map(rows.map((row) => [row.request_id, row]));
  for (const item of byId("streams").querySelectorAll("li")) {
    if (open.has(item.dataset.id)) {
      patch(item, cells(open.get(item.dataset.id)));
    } else {
      patch(item.querySelector(".story"), [element("p", "faint", isComplete ? "It has ended" : "–")]);
      patch(item.querySelector(".state"), []);
    }
  }
}

function draw(page) {
  const holdsStill = mustHoldStill();
  fixHeights(holdsStill);
  byId("held").hidden = !holdsStill;
  patch(byId("version"), [page.version]);
  patch(byId("upstreams"), [...page.upstreams.map(upstreamLine), ...hostLines(page)]);
  patch(byId("totals"), totals(page));
  for (const id of ["streams", "problems"]) {
    patch(byId(id).querySelector("h2 small"), [page[id].count]);
    if (!holdsStill) drawRows(id, page[id].rows);
  }
  if (holdsStill) updateStreamsInPlace(page.streams);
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
