// Elements and data. A string becomes a text node and nothing else: no markup is ever parsed.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const quiet = (...text) => el("span", { class: "quiet" }, text);
const aside = (...text) => el("p", { class: "quiet small" }, text);
const whole = (value) => value.toLocaleString("en");
const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: value >= 100 ? 4 : 3 });
const address = (keys) => `#${new URLSearchParams(keys)}`;

async function unpacked(id) {
  const bytes = Uint8Array.from(atob(byId(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

function complain(error) {
  byId("fault").textContent = `This page is damaged, or the browser is too old for it: ${error}`;
  byId("fault").hidden = false;
}
addEventListener("error", (event) => complain(event.message));
addEventListener("unhandledrejection", (event) => complain(event.reason));

const report = JSON.parse(await unpacked("index"));

function chip(state, text = report.states[state].label) {
  return el("span", { class: `chip ${state}` }, `${report.states[state].mark} ${text}`);
}

// Its content is made when it is first opened.
function folded(attributes, summary, content) {
  const node = el("details", attributes, el("summary", {}, summary));
  let isMade = false;
  const make = async () => {
    if (!node.open || isMade) return;
    isMade = true;
    node.append(el("div", {}, await content()));
  };
  node.addEventListener("toggle", make);
  make();
  return node;
}

// A title that starts with ">" is of a column of numbers.
function facts(titles, rows) {
  const kind = (column) => ({ class: titles[column].startsWith(">") && "number" });
  return el("table", { class: "facts" },
    el("thead", {}, el("tr", {}, titles.map((title, column) => el("th", kind(column), title.replace(">", ""))))),
    el("tbody", {}, rows.map((row) => el("tr", {}, row.map((item, column) => el("td", kind(column), item))))));
}

// The first items, and the rest on request.
function some(items, most, make) {
  const rest = items.slice(most);
  return [make(items.slice(0, most)), rest.length > 0 && folded({}, `${whole(rest.length)} more`, () => make(rest))];
}
