// The search for a benchmark, and the page of one. site/data/cases.py writes their data.
"use strict";

const FIRST_OPERATIONS = 60;
const MOST_STEPS_MARKED = 3;

// One benchmark.

function quoted(text) {
  if (/^[\w.+-]+$/.test(text)) return text;
  return /["`!]|\$(?!$)|\\[\\$]|\\$/.test(text) ? `'${text.replaceAll("'", "'\\''")}'` : `"${text}"`;
}

// The step that the address names, or else the one that matters most.
function stepInQuestion(history, series, asked) {
  const [from, at] = ["from", "at"].map((key) => history.names.indexOf(asked.get(key)));
  const steps = series.steps ?? [];
  return steps.find((step) => step.at === at && step.from === from) ?? steps.find((step) => step.at === at) ?? steps[0];
}

// It compares the two points that the address names, or else those of the step, or the newest two.
function command(history, series, name, asked) {
  const pattern = quoted(`^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`);
  const point = (at) => (history.axis === "main" ? history.names[at].slice(0, 12) : history.names[at]);
  const wanted = (key) => series.at.find((at) => history.names[at] === asked.get(key));
  const step = stepInQuestion(history, series, asked);
  const to = wanted("at") ?? step?.at ?? series.at.at(-1);
  const from = wanted("from") ?? (step?.at === to ? step.from : series.at[series.at.indexOf(to) - 1]);
  if (from !== undefined) return `kernelwatch check ${quoted(point(from))} ${quoted(point(to))} --preset full --explain -b ${pattern}`;
  const range = history.axis === "main" ? `${point(to)}^!` : point(to);
  return `KERNELWATCH_PRESET=full asv run ${quoted(range)} -b ${pattern}`;
}

function endsOf(step, series) {
  return [step.from, step.at].map((end) => cellsOf(series).find(({ at }) => at === end));
}

// What a step is measured against, to follow its figure: " than in 2.6.0", or " (in 1.11.0: crashed)".
function againstWhat(step, history, series) {
  const [before, after] = endsOf(step, series);
  const earlier = history.ticks[step.from];
  if (before.failure) return ` (in ${earlier}: ${before.failure})`;
  if (after.failure) return ` (it worked in ${earlier})`;
  return step.figure.includes("×") ? ` than in ${earlier}` : `, against ${earlier}`;
}

// The chart names each failure in its own column, so only changes of size get a mark.
function stepsToMark(series, inQuestion) {
  const steps = new Set(present([inQuestion, series.steps]));
  return [...steps].filter((step) => !endsOf(step, series).some(({ failure }) => failure)).slice(0, MOST_STEPS_MARKED);
}

function changedIn(history, series) {
  const places = series.steps.map(({ at }) => at).sort((one, other) => one - other);
  return [...new Set(places)].map((at) => history.ticks[at]);
}

function summarySentences(history, series, metric, processor) {
  const cells = cellsOf(series);
  const [first, last] = [cells[0], cells.at(-1)].map(({ at }) => `${history.subject} ${history.ticks[at]}`);
  const newest = cells.at(-1);
  const today = newest.failure ? `has no number (${newest.failure})` : `is ${valueText(newest, metric)}`;
  const awkward = "It is given NaN, infinities, empty tensors and other awkward inputs, and its answers are compared.";
  const sentences = [metric.isBehaviour ? awkward : `With ${last}, its ${metric.label} ${today} on ${processor}.`];
  if (cells.length === 1) sentences.push(`This machine has measured it with that ${history.noun} only.`);
  else if (series.steps?.length > MOST_STEPS_MARKED) sentences.push(`It has had ${series.steps.length} changes since ${first}.`);
  else if (series.steps) sentences.push(`It changed in ${history.subject} ${listed(changedIn(history, series))}.`);
  else if (series.unjudged) sentences.push("Its times were not taken side by side, so they cannot be compared.");
  else sentences.push(`No change has been found since ${first}.`);
  return sentences.join(" ");
}

function measurementsTable(history, series, metric, texts, origins) {
  const stepLine = (step) => {
    const text = step.figure + againstWhat(step, history, series);
    return html("div", { class: `step ${step.tone}` }, step.finding ? html("a", { href: `finding.html#${step.finding}` }, text) : text);
  };
  const row = (cell) => {
    const range = cell.low != null && html("small", {}, [cell.low, cell.high].map((end) => Charts.quantity(end, metric.unit)).join(" to "));
    const steps = (series.steps ?? []).filter(({ at }) => at === cell.at);
    const software = html("details", {}, html("summary", {}, "software"), html("small", {}, origins[cell.origin]));
    return [
      [history.ticks[cell.at], " ", html("small", {}, history.notes[cell.at])],
      [html("b", {}, valueText(cell, metric)), range],
      [steps.map(stepLine), cell.note != null && html("small", {}, texts[cell.note])],
      software,
    ];
  };
  return table([history.noun, "value", "change or remark", "measured with"], cellsOf(series).map(row).reverse());
}

async function showCase(site, index, listing, asked) {
  const { cases, texts } = await load(`cases-${listing.shard}`);
  const own = cases[listing.name];
  const holders = Object.keys(own.histories).map(Number);
  const isAskedFor = (at) => site.histories[at].machine === asked.get("machine") && site.histories[at].axis === (asked.get("axis") ?? "releases");
  const length = (at) => Object.values(own.histories[at])[0].at.length;
  const place = holders.find(isAskedFor) ?? holders.reduce((best, at) => (length(at) > length(best) ? at : best));
  const history = site.histories[place];
  const [suite] = listing.name.split("(");
  const benchmarks = Object.keys(own.histories[place]).map((method) => (Object.hasOwn(site.benchmarks, `${suite}.${method}`) ? `${suite}.${method}` : method));
  const benchmark = benchmarks.find((name) => [name, methodOf(name)].includes(asked.get("metric"))) ?? benchmarks[0];
  const [series, metric] = [own.histories[place][methodOf(benchmark)], site.benchmarks[benchmark]];
  const goTo = ({ machine, axis }, name) => go({ case: asked.get("case"), machine, axis, metric: name });

  const step = stepInQuestion(history, series, asked);
  const newest = cellsOf(series).at(-1);
  const news = step ? step.figure : (metric.isBehaviour ? "no change" : valueText(newest, metric));
  const release = `${history.subject} ${history.ticks[(step ?? newest).at]}`;
  const processor = history.processors[own.device];
  const arePlain = Object.values(own.histories[place]).some(({ operation }) => operation);
  const places = holders.map((at) => [`${at}`, site.histories[at].title]);
  document.title = `${site.project}: ${(series.operation ?? own.operation).join("")}`;
  return [
    html("p", { class: "eyebrow" }, html("a", { href: "cases.html" }, "Benchmarks"), own.inputs && ` · ${own.inputs}`),
    html("h1", {}, marked(series.operation ?? own.title), `: ${news} in ${release}`, step && againstWhat(step, history, series)),
    html("p", { class: "lead" }, unbroken(summarySentences(history, series, metric, processor))),
    html(
      "form",
      { class: "pair" },
      chooser("metric", "Metric", benchmarks.map((name) => [name, arePlain ? methodOf(name) : site.benchmarks[name].label]), benchmark, (name) => goTo(history, name)),
      chooser("history", "Measured across", places, `${place}`, (at) => goTo(site.histories[at], benchmark)),
    ),
    seriesChart(site, { history: place, benchmark }, series, stepsToMark(series, step)),
    html("h2", {}, "The measurements"),
    series.low != null && html("p", { class: "note" }, "Under each time stands the range of the middle half of the processes that measured it."),
    measurementsTable(history, series, metric, texts, index.origins),
    html("h2", {}, "Measure it on your machine"),
    html("p", { class: "note" }, "In a clone of this history, with kernelwatch installed as its README says:"),
    html("pre", { id: "command" }, command(history, series, benchmark + listing.name.slice(suite.length), asked)),
  ];
}

// The search.

function operationFold(cases, isOpen) {
  const [{ operation }] = cases;
  const item = ({ name, metric, inputs }) => html("li", {}, html("a", { href: fragment({ case: name, metric }) }, inputs));
  const extent = html("small", {}, [operation.library, counted(cases.length, "benchmark")].filter(Boolean).join(" · "));
  const change = operation.change && html("span", { class: `tag ${operation.tone}` }, operation.change);
  const summary = html("summary", {}, marked(operation.name), " ", change, " ", extent);
  return html("details", { class: "section", "data-key": operation.name.join(""), open: isOpen }, summary, html("ul", { class: "cases" }, cases.map(item)));
}

function showSearch(cases, asked) {
  const results = html("div", { id: "operations" });
  function update() {
    const operations = groupedBy(matching(cases, search.value), ({ operation }) => operation);
    const rest = operations.length - FIRST_OPERATIONS;
    fill(
      results,
      operations.slice(0, FIRST_OPERATIONS).map((own) => operationFold(own, operations.length <= 3)),
      rest > 0 && html("p", { class: "note" }, `and ${counted(rest, "more operation")}. Search to find them.`),
      !operations.length && html("p", { class: "note" }, "No benchmark matches."),
    );
  }
  const input = () => {
    rewriteAddress({ q: search.value });
    update();
  };
  const search = html("input", { type: "search", name: "q", value: asked.get("q"), placeholder: "a call as you would type it", input });
  update();
  return [html("form", { class: "search" }, html("label", {}, "Search", search)), results];
}

function casesIn({ operations }) {
  return operations.flatMap((operation) =>
    operation.cases.map(([name, inputs, shard, metric]) => {
      const title = operation.name.join("");
      const all = [title, operation.words, inputs, name].join(" ").toLowerCase();
      const short = name.replace(/[(),'" ]+/g, " ").trim(); // as site/links.py writes a plain one
      return { name, short, metric, inputs, operation, title, shard, words: all };
    }),
  );
}

const go = route(async (asked) => {
  const name = asked.get("case");
  const overview = document.getElementById("overview");
  overview.hidden = Boolean(name);
  const [site, index] = await Promise.all([load("site"), load("cases")]);
  const cases = casesIn(index);
  const listing = cases.find((one) => one.name === name) ?? cases.find((one) => one.short === name);
  if (name && listing) return showCase(site, index, listing, asked);
  overview.hidden = false;
  document.title = `${site.project}: benchmarks`;
  return [name && notice(`There are no results for ${name}.`), showSearch(cases, asked)];
});
