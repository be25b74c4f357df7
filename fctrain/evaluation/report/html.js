// The report's list of cases. A case's text only ever becomes a text node, and its details are built when it is opened.
"use strict";

const PAGE = 100;
const { models, texts, cases } = JSON.parse(document.getElementById("data").textContent);
const [form, list, more] = ["filters", "cases", "more"].map((id) => document.getElementById(id));
let matching = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function statusOf(outcome) {
  if (!outcome) return "skipped";
  if (outcome.failure) return outcome.share ? "flaky" : "failed";
  return outcome.error ? "error" : "passed";
}

function change(item, place) {
  const [before, after] = [0, place].map((index) => item.outcomes[index]?.share ?? NaN);
  return after - before;
}

const SHOW = {
  all: () => true,
  trouble: (item, place) => !["passed", "skipped"].includes(statusOf(item.outcomes[place])),
  passed: (item, place) => statusOf(item.outcomes[place]) === "passed",
  flaky: (item, place) => statusOf(item.outcomes[place]) === "flaky",
  error: (item, place) => Boolean(item.outcomes[place]?.error),
  fixed: (item, place) => change(item, place) > 0,
  broken: (item, place) => change(item, place) < 0,
};

function requestOf(item) {
  return item.messages.map((index) => texts[index]).findLast(([role]) => role === "user")?.[1] ?? "";
}

function searchable(item) {
  const said = item.outcomes.flatMap((outcome) => (outcome ? [outcome.message, outcome.error, ...outcome.output.map(([, text]) => text)] : []));
  return (item.searchable ??= [item.id, requestOf(item), item.expected, ...said].join("\n").toLowerCase());
}

function applyFilters() {
  const { show, model, category, tool, failure, search } = Object.fromEntries(new FormData(form));
  const places = model ? [models.indexOf(model)] : [...models.keys()];
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  matching = cases.filter(
    (item) =>
      (!category || item.category === category) &&
      (!tool || item.tools.includes(tool)) &&
      places.some((place) => SHOW[show](item, place) && (!failure || item.outcomes[place]?.failure === failure)) &&
      words.every((word) => searchable(item).includes(word)),
  );
  document.getElementById("count").textContent = `${matching.length} of ${cases.length}`;
  list.replaceChildren();
  showMore();
}

function showMore() {
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(caseRow));
  more.hidden = list.children.length === matching.length;
}

function badge(outcome, place) {
  const status = statusOf(outcome);
  const label = { failed: outcome?.failure, error: "unanswered", skipped: "not scored" }[status] ?? status;
  const made = element("span", `badge ${status}${models.length > 1 ? ` model m${place % 6}` : ""}`, label);
  made.title = models[place];
  return made;
}

function caseRow(item) {
  const request = element("span", "request", requestOf(item).slice(0, 200));
  const row = element("details", "", element("summary", "", element("b", "", item.id), request, ...item.outcomes.map(badge)));
  row.addEventListener("toggle", () => row.append(...caseDetails(item)), { once: true });
  return row;
}

function labelled(pairs) {
  const filled = pairs.filter(([, text]) => text);
  return element("dl", "", ...filled.flatMap(([label, text]) => [element("dt", "", label), element("dd", "", text)]));
}

function caseDetails(item) {
  const asked = [["case", item.id], texts[item.offered], ...item.messages.map((index) => texts[index]), ["expected", item.expected]];
  const answers = item.outcomes.map((outcome, place) => outcome && outcomeSection(outcome, place)).filter(Boolean);
  return [labelled(asked), element("div", "columns", ...answers)];
}

function outcomeSection(outcome, place) {
  const heading = element("h3", "", element("span", `model m${place % 6}`, models[place]), " ", badge(outcome, place));
  const said = [["verdict", outcome.message], ["error", outcome.error], ["attempts", outcome.tries], ...outcome.output];
  return element("section", "", heading, ...outcome.diff.map(diffTable), labelled(said));
}

function diffTable(rows) {
  const heading = element("tr", "", ...["", "expected", "actual"].map((text) => element("th", "", text)));
  const lines = rows.map(([what, expected, actual, status]) => {
    const cells = [[expected, actual], [actual, expected]].map(([own, other]) => diffCell(own, status === "wrong" ? other : null));
    return element("tr", status, element("td", "", what), ...cells);
  });
  return element("table", "diff", heading, ...lines);
}

// The value, with the stretch in which it differs from the other marked.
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

function setFilters(settings) {
  form.reset();
  for (const [name, value] of Object.entries(settings)) form.elements[name].value = value;
  applyFilters();
}

const choices = {
  model: models,
  category: cases.map((item) => item.category).sort(),
  tool: cases.flatMap((item) => item.tools).sort(),
  failure: cases.flatMap((item) => item.outcomes.map((outcome) => outcome?.failure)).filter(Boolean).sort(),
};
for (const [name, values] of Object.entries(choices)) {
  for (const value of new Set(values)) form.elements[name].add(new Option(value, value));
}
for (const button of document.querySelectorAll("[data-filter]")) {
  button.addEventListener("click", () => {
    setFilters(JSON.parse(button.dataset.filter));
    document.getElementById("list").scrollIntoView();
  });
}
for (const control of form.elements) control.addEventListener(control.name === "search" ? "input" : "change", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
applyFilters();
if (!matching.length) setFilters({ show: "all" });
