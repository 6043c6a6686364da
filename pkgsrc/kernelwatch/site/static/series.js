// One metric of one benchmark over a history, as site/data/series.py writes it: its chart, and its link.
"use strict";

// An object for each point that was tried. A column that is the same at all of them is one value.
function cellsOf(series) {
  const entry = (column, row) => (Array.isArray(series[column]) ? series[column][row] : series[column]);
  const columns = ["value", "failure", "floor", "low", "high", "way", "note", "origin"];
  return series.at.map((at, row) => ({ at, ...Object.fromEntries(columns.map((column) => [column, entry(column, row)])) }));
}

function valueText(cell, unit) {
  if (!cell) return "not run";
  if (cell.failure) return cell.failure;
  return cell.floor ? `under ${Charts.quantity(cell.floor, unit)}` : Charts.quantity(cell.value, unit);
}

function stepName(step, history) {
  return `${step.figure} in ${history.ticks[step.at]}`;
}

// Numbers that were measured in different ways are not joined.
function linesOf(series, label, first) {
  const cells = cellsOf(series).filter(({ at }) => at >= first);
  const firstWay = cells.find((cell) => !cell.failure)?.way;
  const ways = groupedBy(cells, (cell) => (cell.failure ? firstWay : cell.way));
  const dot = ({ at, value, failure, floor, low, high }) => {
    if (failure) return { x: at - first, y: null, note: failure };
    return { x: at - first, y: floor ?? value, low, high, note: floor && "or less: too small to measure" };
  };
  return ways.map((own, style) => ({ name: ways.length > 1 ? `method ${style + 1}` : label, dots: own.map(dot), style }));
}

// `site` is the data "site". `where` has the `benchmark`, and the position of the `history`.
function seriesChart(site, where, series, steps, { small = false, since = 0 } = {}) {
  const history = site.histories[where.history];
  const { label, unit } = site.benchmarks[where.benchmark];
  const [first, end] = [series.at.find((at) => at >= since), series.at.at(-1) + 1];
  const mark = (step) => ({ x: step.at - first, start: step.from - first, note: step.note ?? stepName(step, history), tone: step.tone });
  return Charts.draw(html("div", { class: "chart" }), {
    kind: "history",
    ticks: history.ticks.slice(first, end),
    tick_prefix: `${history.subject} `,
    tick_notes: history.notes.slice(first, end),
    x: small ? undefined : { label: history.noun },
    y: { label, unit },
    lines: linesOf(series, label, first),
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
  const title = [`${capitalised(site.benchmarks[where.benchmark].label)} of `, marked(own.operation)];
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
