// One metric of one benchmark over a history, as site/data/series.py writes it: its chart, and its link.
"use strict";

// An object for each point that was tried. A column that is the same at all of them is one value.
function cellsOf(series) {
  const entry = (column, row) => (Array.isArray(series[column]) ? series[column][row] : series[column]);
  const columns = ["value", "failure", "floor", "low", "high", "way", "note", "origin"];
  return series.at.map((at, row) => ({ at, ...Object.fromEntries(columns.map((column) => [column, entry(column, row)])) }));
}

function valueText(cell, { unit, isBehaviour }) {
  if (!cell) return "not run";
  if (cell.failure) return cell.failure;
  if (isBehaviour) return "tried";
  return cell.floor ? `under ${Charts.quantity(cell.floor, unit)}` : Charts.quantity(cell.value, unit);
}

function stepName(step, history) {
  return `${step.figure} in ${history.subject} ${history.ticks[step.at]}`;
}

// Numbers that were measured in different ways are not joined.
function dotsOf(series, first) {
  const cells = cellsOf(series).filter(({ at }) => at >= first);
  return cells.map(({ at, value, failure, floor, low, high, way }, row) => {
    if (failure) return { x: at - first, y: null, note: failure };
    const before = cells.slice(0, row).findLast((cell) => !cell.failure);
    const apart = Boolean(before) && before.way !== way;
    const notes = [floor && "or less: too small to measure", apart && "measured in another way than the one before"];
    return { x: at - first, y: floor ?? value, low, high, apart, note: notes.filter(Boolean).join("; ") };
  });
}

// For what has no height: a band along the history, and a line of words for each stretch of it.
// `stateAt` gives a cell's `words` and its `tone`.
function stretchesChart(history, series, stateAt) {
  const stretches = [];
  for (const cell of cellsOf(series).filter(isInstalled)) {
    const state = stateAt(cell);
    if (stretches.at(-1)?.words !== state.words) stretches.push({ ...state, ticks: [] });
    stretches.at(-1).ticks.push(history.ticks[cell.at]);
  }
  const band = ({ tone, ticks }) => ticks.map((tick) => html("i", { class: tone, title: tick }));
  const line = ({ tone, ticks, words }) => {
    const span = [...new Set([ticks[0], ticks.at(-1)])].join(" to ");
    return html("li", { class: tone }, html("b", {}, `${history.subject} ${span}`), " ", html("span", {}, words));
  };
  const ends = [stretches[0].ticks[0], stretches.at(-1).ticks.at(-1)].map((tick) => html("span", {}, tick));
  return html(
    "div",
    { class: "stretches" },
    html("div", { class: "cells", "aria-hidden": "true" }, stretches.map(band)),
    html("div", { class: "ends", "aria-hidden": "true" }, ends),
    html("ol", {}, stretches.map(line)),
  );
}

function isInstalled({ failure }) {
  return failure !== "not installed";
}

function outcomeAt({ failure }) {
  if (!failure) return { words: "works", tone: "better" };
  return { words: failure, tone: failure === "unsupported" ? "" : "worse" };
}

function behaviourAt(cell, series) {
  const step = [...(series.steps ?? [])].sort((a, b) => a.at - b.at).findLast(({ at }) => at <= cell.at);
  if (cell.failure) return outcomeAt(cell);
  return step ? { words: step.sentence, tone: step.tone } : { words: "the original behaviour", tone: "" };
}

// `site` is the data "site". `where` has the `benchmark`, and the position of the `history`.
// With `outcomes`, it shows only where the case works. A `brief` one leaves out the times' spread.
function seriesChart(site, where, series, steps, { small = false, brief = false, since = 0, outcomes = false } = {}) {
  const history = site.histories[where.history];
  const { label, unit, isBehaviour } = site.benchmarks[where.benchmark];
  if (!cellsOf(series).some(isInstalled)) return notice("Its library was not installed.");
  if (isBehaviour) return stretchesChart(history, series, (cell) => behaviourAt(cell, series));
  if (outcomes) return stretchesChart(history, series, outcomeAt);
  const [first, end] = [cellsOf(series).find((cell) => cell.at >= since && isInstalled(cell)).at, series.at.at(-1) + 1];
  const mark = (step) => ({ x: step.at - first, start: step.from - first, note: step.note ?? stepName(step, history), tone: step.tone });
  const drawn = brief ? { ...series, low: null, high: null } : series;
  return Charts.draw(html("div", { class: "chart" }), {
    kind: "history",
    ticks: history.ticks.slice(first, end),
    tick_prefix: `${history.subject} `,
    tick_notes: history.notes.slice(first, end),
    x: small || brief ? undefined : { label: history.noun },
    y: { label, unit },
    lines: [{ name: label, dots: dotsOf(drawn, first) }],
    marks: steps.map(mark),
    small,
  });
}

function methodOf(benchmark) {
  return benchmark.split(".").at(-1);
}

// A case's data lie in the file of its `shard`.
async function loadSeries(where) {
  const { cases } = await load(`cases-${where.shard}`);
  const own = cases[where.case];
  return { own, series: own.histories[where.history][methodOf(where.benchmark)] };
}

// The chart with its caption. `marksAmong` takes the series' steps, and gives those to mark.
async function seriesFigure(where, marksAmong, options) {
  const [site, { own, series }] = await Promise.all([load("site"), loadSeries(where)]);
  const history = site.histories[where.history];
  const { label, isBehaviour } = site.benchmarks[where.benchmark];
  const operation = marked(series.operation ?? own.operation);
  let title = [`${capitalised(label)} of `, operation];
  if (options?.outcomes) title = ["Where ", operation, " works"];
  if (isBehaviour) title = ["How ", operation, " answers awkward inputs"];
  const detail = [own.inputs, history.processors[own.device]].filter(Boolean).join(" · ");
  const caption = html("figcaption", {}, title, html("small", {}, detail));
  return html("figure", { class: "chart" }, caption, seriesChart(site, where, series, marksAmong(series.steps ?? []), options));
}

function caseLink(site, where, more = {}) {
  const { machine, axis } = site.histories[where.history];
  return `cases.html${fragment({ case: where.case, machine, axis, metric: where.benchmark, ...more })}`;
}

// A page asks for a figure with the attribute data-series. It marks the step that matters most.
for (const holder of document.querySelectorAll("[data-series]")) {
  const where = JSON.parse(holder.dataset.series);
  orNotice(() => seriesFigure(where, (steps) => steps.slice(0, 1))).then((figure) => fill(holder, figure));
}
