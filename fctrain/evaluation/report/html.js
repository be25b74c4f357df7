// Lists and filters the report's cases. A case's text is only ever inserted as a text node, so it cannot inject markup.
// A case's details are built when it is first opened, which keeps a report of thousands of cases quick.
// The filters are kept in the address after "#", so that Back, a reload and a copied link show the same cases.
"use strict";

const PAGE = 100;
const MARKED = { "first wrong action": "mistake", "right action": "correction" };
const { models, baselines, focus: focusIndex, compact, texts, cases } = JSON.parse(document.getElementById("data").textContent);
const [form, list, more, unfilter] = ["filters", "cases", "more", "unfilter"].map((id) => document.getElementById(id));
let matching = [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function statusOf(result) {
  if (!result) return "skipped";
  if (result.failure) return result.passRate ? "flaky" : "failed";
  return result.error ? "error" : "passed";
}

// Returns how much better a model did on a case than its baseline did, or NaN if either has no result.
function change(item, modelIndex) {
  const [before, after] = [baselines[modelIndex], modelIndex].map((index) => item.results[index]?.passRate ?? NaN);
  return after - before;
}

const SHOW = {
  all: () => true,
  trouble: (item, modelIndex) => !["passed", "skipped"].includes(statusOf(item.results[modelIndex])),
  passed: (item, modelIndex) => statusOf(item.results[modelIndex]) === "passed",
  flaky: (item, modelIndex) => statusOf(item.results[modelIndex]) === "flaky",
  error: (item, modelIndex) => Boolean(item.results[modelIndex]?.error),
  fixed: (item, modelIndex) => change(item, modelIndex) > 0,
  broken: (item, modelIndex) => change(item, modelIndex) < 0,
};

function requestsOf(item) {
  return item.messages.map((index) => texts[index]).filter(([role]) => role === "user").map(([, text]) => text);
}

function searchable(item) {
  const said = item.results.flatMap((result) => (result ? [result.message, result.error, ...result.output.map(([, text]) => text)] : []));
  return (item.searchable ??= [item.id, ...requestsOf(item), item.expected, ...said].join("\n").toLowerCase());
}

// Returns the index of the model that the filter names, or -1 for any model.
function chosenModel() {
  return models.indexOf(form.elements.model.value);
}

function applyFilters() {
  const { show, model, kind, category, tool, failure, search, ...columns } = Object.fromEntries(new FormData(form));
  const modelIndices = model ? [chosenModel()] : [...models.keys()];
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const found = cases.filter((item) => words.every((word) => searchable(item).includes(word)));
  matching = found.filter(
    (item) =>
      (!kind || item.kind === kind) &&
      (!category || item.category === category) &&
      Object.entries(columns).every(([name, value]) => !value || item.columns[name] === value) &&
      (!tool || item.tools.includes(tool)) &&
      modelIndices.some((modelIndex) => SHOW[show](item, modelIndex) && (!failure || item.results[modelIndex]?.failure === failure)),
  );
  document.getElementById("count").textContent = `${matching.length} of ${cases.length}`;
  const hidden = words.length ? found.length - matching.length : 0;
  unfilter.parentElement.hidden = !hidden;
  unfilter.previousElementSibling.textContent = `The filters hide ${hidden} ${hidden === 1 ? "case" : "cases"} that the search finds.`;
  list.replaceChildren();
  showMore();
}

function showMore() {
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(caseRow));
  more.hidden = list.children.length === matching.length;
}

function badge(result, modelIndex) {
  const status = statusOf(result);
  const label = { failed: result?.failure, error: "unanswered", skipped: "not scored" }[status] ?? status;
  const node = element("span", `badge ${status}${models.length > 1 ? ` model m${modelIndex % 6}` : ""}`, label);
  node.title = models[modelIndex];
  return node;
}

// With many models there is no room for a word each, so all but the chosen one get a mark, in the order of the models.
function rowBadge(result, modelIndex) {
  const node = badge(result, modelIndex);
  if (compact && modelIndex !== chosenModel()) {
    node.title += `: ${node.textContent}`;
    node.textContent = { passed: "✓", failed: "✗", skipped: "–" }[statusOf(result)] ?? "?";
    node.classList.remove("model");
  }
  return node;
}

function caseRow(item) {
  const request = element("span", "request", (requestsOf(item).at(-1) ?? "").slice(0, 200));
  const row = element("details", "", element("summary", "", element("b", "", item.id), request, element("span", "badges", ...item.results.map(rowBadge))));
  row.addEventListener("toggle", () => row.append(...caseDetails(item)), { once: true });
  return row;
}

function labelled(pairs) {
  const filled = pairs.filter(([, text]) => text);
  return element("dl", "", ...filled.flatMap(([label, text]) => [element("dt", MARKED[label], label), element("dd", MARKED[label], text)]));
}

function caseDetails(item) {
  // A task's first request is in its script and in each transcript, so it is not shown a third time.
  const messages = (item.isTask ? item.messages.slice(0, -1) : item.messages).map((index) => texts[index]);
  const asked = [["case", item.id], texts[item.offered], ...messages, ["expected", item.expected]];
  const chosen = chosenModel();
  const order = [...models.keys()].sort((first, second) => (second === chosen) - (first === chosen));
  const answers = order.filter((index) => item.results[index]).map((index) => resultSection(item.results[index], index));
  return [labelled(asked), element("div", "columns", ...answers)];
}

function resultSection(result, modelIndex) {
  const heading = element("h3", "", element("span", `model m${modelIndex % 6}`, models[modelIndex]), " ", badge(result, modelIndex));
  const said = [["verdict", result.message], ["error", result.error], ["attempts", result.attempts], ...result.output];
  return element("section", "", heading, ...result.diff.map((rows) => diffTable(rows, result.diffOf)), labelled(said));
}

function diffTable(rows, title) {
  const heading = element("tr", "", ...[title, "expected", "actual"].map((text) => element("th", "", text)));
  const lines = rows.map(([what, expected, actual, status]) => {
    const cells = [[expected, actual], [actual, expected]].map(([own, other]) => diffCell(own, status === "wrong" ? other : null));
    return element("tr", status, element("td", "", what), ...cells);
  });
  return element("table", "diff", heading, ...lines);
}

// Builds a table cell for a value, and highlights the part in which it differs from the other value.
function diffCell(own, other) {
  if (own === null) return element("td", "quiet", "none");
  if (other === null) return element("td", "", own);
  const [first, second] = [[...own], [...other]];
  const shortest = Math.min(first.length, second.length);
  let [start, end] = [0, 0];
  while (start < shortest && first[start] === second[start]) start++;
  while (start + end < shortest && first.at(-1 - end) === second.at(-1 - end)) end++;
  const part = (from, to) => first.slice(from, to).join("");
  return element("td", "", part(0, start), element("mark", "", part(start, first.length - end)), part(first.length - end));
}

// Sets the named filters, and resets the others. A link to an earlier report may name a choice that this one lacks.
function setFilters(settings) {
  form.reset();
  for (const control of form.elements) {
    const value = settings[control.name];
    const isOffered = control.options ? [...control.options].some((option) => option.value === value) : value;
    if (isOffered) control.value = value;
  }
  applyFilters();
}

// Returns the page's address with the filters in it. "Any model" is written out, because the default may be one model.
function addressOfFilters() {
  const address = new URL(location);
  address.hash = new URLSearchParams([...new FormData(form)].filter(([name, value]) => value || name === "model"));
  return address;
}

function readAddress() {
  setFilters(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
  if (!location.hash && !matching.length) setFilters({ show: "all" });
}

function filterChanged() {
  applyFilters();
  history.replaceState(null, "", addressOfFilters());
}

// Sets the filters as a link would, so that Back returns to the earlier ones and to the place that was clicked.
function followLink(settings) {
  setFilters(settings);
  history.pushState(null, "", addressOfFilters());
  document.getElementById("list").scrollIntoView();
}

const choices = {
  model: models,
  kind: cases.map((item) => item.kind).filter(Boolean).sort(),
  category: cases.map((item) => item.category).sort(),
  tool: cases.flatMap((item) => item.tools).sort(),
  failure: cases.flatMap((item) => item.results.map((result) => result?.failure)).filter(Boolean).sort(),
};
for (const name of Object.keys(cases[0].columns)) choices[name] = cases.map((item) => item.columns[name]).sort();
for (const [name, values] of Object.entries(choices)) {
  for (const value of new Set(values)) form.elements[name].add(new Option(value, value));
}
if (focusIndex !== null) form.elements.model.options[focusIndex + 1].defaultSelected = true;
for (const button of document.querySelectorAll("[data-filter]")) {
  button.addEventListener("click", () => followLink(JSON.parse(button.dataset.filter)));
}
unfilter.addEventListener("click", () => followLink({ show: "all", model: "", search: form.elements.search.value }));
for (const control of form.elements) control.addEventListener(control.name === "search" ? "input" : "change", filterChanged);
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
addEventListener("popstate", readAddress);
readAddress();
