// Searches and filters the list of all findings, which the page already holds.
"use strict";

const FIRST_FINDINGS = 40;

const form = document.getElementById("filters");
const list = document.getElementById("findings");
const more = document.getElementById("more");
const FINDINGS = [...list.children].map((element) => ({
  element,
  title: element.querySelector("a").textContent,
  words: element.dataset.words,
  isProblem: Boolean(element.querySelector(".tag.worse")),
}));

// A finding's data-* attribute lists the values of the filter of that name that it passes.
function passes({ element }, [name, value]) {
  if (name === "present") {
    const [first, last] = element.dataset.present?.split("-").map(Number) ?? [];
    const position = form.elements.present.selectedIndex - 1; // among the releases, the newest first
    return first <= position && position <= last;
  }
  return element.dataset[name]?.split("|").includes(value);
}

function countSentence(found) {
  const problems = found.filter(({ isProblem }) => isProblem).length;
  const counts = [[problems, "problem"], [found.length - problems, "improvement"]].filter(([count]) => count);
  return `${listed(counts.map((pair) => counted(...pair)))}, the worst first`;
}

function showMatches() {
  const { q, ...filters } = Object.fromEntries(new FormData(form));
  const set = Object.entries(filters).filter(([, value]) => value);
  const found = matching(FINDINGS, q).filter((finding) => set.every((filter) => passes(finding, filter)));
  const shown = history.state?.showsAll ? found : found.slice(0, FIRST_FINDINGS);
  fill(list, shown.map(({ element }) => element));
  more.hidden = shown.length === found.length;
  more.textContent = `Show all ${found.length.toLocaleString("en")}`;
  const search = html("a", { href: `cases.html${fragment({ q })}` }, "Search the benchmarks, changed or not.");
  fill(document.getElementById("count"), found.length ? countSentence(found) : ["No finding matches. ", search]);
}

function showAddress() {
  if (location.hash === "#operations") return location.replace("index.html#operations");
  const choices = new URLSearchParams(location.hash.slice(1).replace(/^history-/, "history="));
  for (const control of form.elements) {
    control.value = choices.get(control.name) ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  showMatches();
}

form.addEventListener("input", () => {
  rewriteAddress(Object.fromEntries(new FormData(form)));
  showMatches();
});
more.addEventListener("click", () => {
  keep({ showsAll: true });
  showMatches();
});
addEventListener("hashchange", showAddress);
showAddress();
