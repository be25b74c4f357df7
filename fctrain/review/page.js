"use strict";
const $ = (id) => document.getElementById(id);
const { format_version, review, pairs } = JSON.parse($("data").textContent);
const KEY = `fctrain review ${review}`;
const KEYS = { arrowleft: "a", 1: "a", arrowright: "b", 2: "b", t: "tie", 0: "tie", p: "back", n: "skip", s: "save" };
const TOOL_LINES = { action: "The assistant uses a tool.", failure: "The tool reports an error." };

// `at` is the pair that is shown. It and the keys of `choices` are pair numbers, which count from 1.
let state = { rater: crypto.getRandomValues(new Uint32Array(2)).join("-"), at: 1, choices: {}, unsaved: false };

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    $("forgetful").hidden = false;
  }
}

function restore() {
  withStorage((storage) => (state = JSON.parse(storage.getItem(KEY)) ?? state));
  show();
}

function change(changes) {
  Object.assign(state, changes);
  withStorage((storage) => storage.setItem(KEY, JSON.stringify(state)));
  show();
  $("history").scrollIntoView({ block: "nearest" }); // On a phone, a long reply may have pushed it out of view.
}

function line([role, text]) {
  const textContent = TOOL_LINES[role] ?? text;
  return Object.assign(document.createElement("p"), { className: role, dir: "auto", textContent });
}

function show() {
  const pair = pairs[state.at - 1];
  const rated = Object.keys(state.choices).length;
  $("count").textContent = `Pair ${state.at} of ${pairs.length}, ${rated} rated`;
  Object.assign($("progress"), { max: pairs.length, value: rated });
  $("history").replaceChildren(...pair.history.map(line));
  $("history").scrollTop = $("history").scrollHeight;
  for (const side of ["a", "b"]) $(side).lastElementChild.textContent = pair[side];
  for (const choice of ["a", "b", "tie"]) $(choice).setAttribute("aria-pressed", state.choices[state.at] === choice);
  $("acts").textContent = pair.has_calls ? "After either reply, the assistant uses a tool." : "Neither reply uses a tool.";
  $("done").hidden = rated < pairs.length;
  $("back").disabled = state.at === 1;
  $("skip").disabled = state.at === pairs.length;
  $("save").disabled = !rated;
  $("save").classList.toggle("due", state.unsaved && rated === pairs.length);
}

function choose(choice) {
  const choices = { ...state.choices, [state.at]: choice };
  const unrated = pairs.map((_, index) => index + 1).filter((number) => !choices[number]);
  change({ choices, unsaved: true, at: unrated.find((number) => number > state.at) ?? unrated[0] ?? state.at });
}

function save() {
  const { rater, choices } = state;
  const text = JSON.stringify({ format_version, review, rater, saved: new Date(), choices }, null, 2);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: `ratings-${review}.json` }).click();
  change({ unsaved: false });
}

for (const choice of ["a", "b", "tie"]) {
  // The second half of a double click would rate the next pair unseen.
  $(choice).addEventListener("click", (event) => {
    if (event.detail <= 1) choose(choice);
  });
}
$("back").addEventListener("click", () => change({ at: state.at - 1 }));
$("skip").addEventListener("click", () => change({ at: state.at + 1 }));
$("save").addEventListener("click", save);
// A clicked button gives up the focus, or the space bar would press it again.
addEventListener("click", (event) => event.detail && document.activeElement.blur());
addEventListener("keydown", (event) => {
  const id = KEYS[event.key.toLowerCase()];
  if (!id || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  $(id).click();
});
addEventListener("storage", restore); // This fires when the same review changes in another tab.
addEventListener("pageshow", restore); // A page that Back brings out of the browser's cache has missed those events.
addEventListener("beforeunload", (event) => state.unsaved && !$("forgetful").hidden && event.preventDefault());
restore();
