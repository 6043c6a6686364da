// The page of one finding, whose name is the address's fragment. site/data/findings.py writes its words.
"use strict";

function paragraph(sentence) {
  return sentence && html("p", {}, marked(sentence));
}

function whatToDo({ replacement, advice, outlook, hasTable }) {
  const table = hasTable && html("a", { class: "onward", href: "compatibility.html" }, "What works with what");
  if (!replacement) return [html("h2", {}, "What to do"), paragraph(advice), paragraph(outlook), table];
  return [
    html("h2", {}, "What to write instead"),
    html("small", {}, "Replace this"),
    html("pre", { class: "python" }, replacement.original),
    html("small", {}, "with this"),
    html("pre", { id: "replacement", class: "python" }, replacement.code),
    paragraph(advice),
  ];
}

function affectedList(site, affected) {
  const differ = new Set(affected.map(({ figure }) => figure)).size > 1;
  const item = ({ operation, figure, where }) => html("li", {}, html("a", { href: caseLink(site, where) }, marked(operation)), " ", differ && html("small", {}, figure));
  return html("ul", { class: "names" }, affected.map(item));
}

function commands({ command, alone, reproducer }) {
  return [
    html("h2", {}, "See it on your machine"),
    html("p", { class: "note" }, "In a clone of this history, with kernelwatch installed as its README says:"),
    html("pre", { id: "command" }, command),
    alone && [html("p", { class: "note" }, "The same, with the other packages held at one version:"), html("pre", {}, alone)],
    reproducer && [html("p", { class: "note" }, "To write a script for a bug report, which needs no kernelwatch:"), html("pre", {}, reproducer)],
  ];
}

function noSuchFinding(id) {
  const search = html("a", { href: `findings.html${fragment({ q: id.split("-")[0] })}` }, "Search the findings.");
  return [html("h1", {}, "There is no such finding"), html("p", { class: "lead" }, "Later measurements may have refuted it, or joined it with another. ", search)];
}

route(async () => {
  const id = location.hash.slice(1);
  const [site, shards] = await Promise.all([load("site"), load("finding-shards")]);
  if (!Object.hasOwn(shards, id)) return noSuchFinding(id);
  const finding = (await load(`findings-${shards[id]}`))[id];
  const { where } = finding;
  document.title = `${site.project}: ${finding.headline.join("")}`;
  const figure = await orNotice(() => seriesFigure(where, (steps) => steps.filter(({ at }) => finding.marked.includes(at)), { outcomes: finding.isOfOutcomes }));
  const measurements = html("a", { class: "onward", href: caseLink(site, where, finding.ends) }, "Every measurement of it");
  const tags = finding.tags.map(([text, tone]) => [" ", html("span", { class: `tag ${tone}` }, text)]);
  const cause = finding.cause.length > 0 && [html("h2", {}, "The cause"), finding.cause.map(paragraph)];
  return [
    html("p", { class: "eyebrow" }, html("a", { href: "findings.html" }, "Findings"), tags),
    html("h1", {}, marked(finding.headline)),
    html("p", { class: "lead" }, finding.lead.map((sentence) => [marked(sentence), " "])),
    html("div", { id: "finding", class: "columns" }, figure, html("div", { class: "card" }, whatToDo(finding), cause), measurements),
    finding.reach.length + finding.affected.length > 0 && html("h2", {}, "What it affects"),
    affectedList(site, finding.affected),
    finding.reach.map(paragraph),
    commands(finding),
  ];
});
