// The upgrade page: every operation that changes between two releases of torch or of a library.
"use strict";

const FIRST_ROWS = 12; // of each kind of change
const FEW_ERRORS = 3;
const SCALE = [1, 10, 100]; // of all bars; a larger change fills its bar

// An operation's measurements, with their numbers. Those are loaded when its row is opened.
async function measurementsOf(site, choice, rows) {
  const line = async (row) => {
    const { own, series } = await loadSeries(row.where);
    const metric = site.benchmarks[row.where.benchmark];
    const cells = cellsOf(series);
    const values = [row.from, row.to].map((end) => valueText(cells.find(({ at }) => at === end), metric));
    const name = [row.change.size && metric.label, own.inputs].filter(Boolean).join(", ") || metric.label;
    const link = html("a", { href: caseLink(site, row.where, { from: choice.from.name, at: choice.to.name }) }, name);
    const machine = choice.histories.length > 1 && html("small", {}, site.histories[row.where.history].processors[own.device]);
    return [[link, machine], ...values, metric.isBehaviour ? row.change.predicate : row.change.figure];
  };
  const [lead] = rows;
  return [
    lead.error && html("p", {}, marked(lead.error)),
    lead.remedy && remedyBlock(lead.remedy),
    table(["measurement", choice.from.version, choice.to.version, "change"], await Promise.all(rows.map(line))),
    lead.finding && html("a", { class: "onward", href: rowLink(site, choice, lead) }, "The finding, with its cause"),
  ];
}

// A forward pass that begins to work is no good news if its gradient is wrong.
function hasWrongGradient({ key, change }, found) {
  const isItsBackward = ({ operation, key: other }) => operation.isBackward && other !== key && other.startsWith(key);
  return change.tone === "better" && found.entries.some((entry) => entry.after === "w" && isItsBackward(entry));
}

function barScale() {
  return html("span", { class: "scale", title: "a logarithmic scale" }, SCALE.map((factor) => html("span", {}, `${factor}×`)));
}

function operationRow(site, choice, found, rows) {
  const [lead] = rows;
  const content = html("div", { class: "measurements" });
  const open = async () => content.hasChildNodes() || fill(content, await orNotice(() => measurementsOf(site, choice, rows)));
  const { size, figure, tone, kind } = lead.change;
  const bar = size > 0 && html("i", { style: `--share: ${(size / Math.log(SCALE.at(-1))).toFixed(3)}` });
  const [, ...otherKinds] = new Set(rows.map(({ change }) => change.kind));
  const also = otherKinds.length > 0 && html("small", {}, ` also: ${otherKinds.join(", ")}`);
  const warning = hasWrongGradient(lead, found) && html("small", {}, " forward only: its gradient is wrong");
  const summary = html("summary", {}, html("span", {}, marked(lead.subject), also, warning), " ", html("b", {}, figure), bar);
  return html("details", { class: `change ${tone}`, "data-key": `${kind} ${lead.key}`, toggle: open }, summary, content);
}

function largestFirst(one, other) {
  const isMinor = ({ measurement }) => Number(Boolean(measurement.minor));
  return isMinor(one) - isMinor(other) || (other.change.size ?? 0) - (one.change.size ?? 0);
}

// `operations` are lists of rows, whose first ones are all of one kind.
function kindSection(site, choice, found, operations) {
  const { kind, size, isError } = operations[0][0].change;
  const isOfOtherKind = ({ change }) => Number(change.kind !== kind);
  const sorted = operations.map((rows) => [...rows].sort((a, b) => isOfOtherKind(a) - isOfOtherKind(b) || largestFirst(a, b)));
  const lines = sorted.sort(([a], [b]) => largestFirst(a, b)).map((rows) => operationRow(site, choice, found, rows));
  // Where one error stops dozens of operations, one of them is enough to begin with.
  const errors = new Set(operations.map(([{ error }]) => error?.join("")));
  const shown = isError && lines.length > FEW_ERRORS ? Math.min(errors.size, FIRST_ROWS) : FIRST_ROWS;
  const rest = lines.slice(shown);
  const summary = html("summary", {}, `${rest.length} more`);
  return html(
    "section",
    { "data-kind": kind },
    html("header", {}, html("h3", {}, `${capitalised(kind)} `, html("small", {}, `(${lines.length})`)), size > 0 && barScale()),
    lines.slice(0, shown),
    rest.length > 0 && html("details", { class: "rest", "data-key": kind }, summary, rest),
  );
}

// An operation is listed once, under its gravest change, so that the counts add up to the headline's.
// The bars lead, unless a failure is the greater news.
function column(site, choice, found, tone) {
  const operations = operationsThatGot(tone, beyondBreaks(found));
  const kinds = groupedBy(operations, ([lead]) => lead.change.kind);
  const isLast = ({ change, where }) => Number(tone === "worse" ? site.benchmarks[where.benchmark].isBehaviour : !change.size);
  kinds.sort(([[one]], [[other]]) => isLast(one) - isLast(other) || one.change.order - other.change.order);
  const sections = kinds.map((own) => kindSection(site, choice, found, own));
  const title = html("h2", {}, `What gets ${tone} `, sections.length > 0 && html("small", {}, counted(operations.length, "operation")));
  return html("div", { id: tone }, title, sections.length ? sections : html("p", { class: "note" }, "Nothing, beyond the noise."));
}

function namesFold(id, title, entries) {
  const names = entries.map(({ operation }) => html("li", {}, marked(operation.name)));
  const summary = html("summary", {}, `${title} `, html("small", {}, `(${entries.length})`));
  return entries.length > 0 && html("details", { id, class: "section", "data-key": id }, summary, html("ul", { class: "names" }, names));
}

function otherOperations(choice, found) {
  const [from, to] = [choice.from.version, choice.to.version];
  const wrong = alreadyWrong(found);
  const unchanged = (verdict) => found.unchanged.filter((entry) => entry.verdict === verdict && entry.after === "n");
  return [
    namesFold("stopped", "Stopped by a library that fails", stoppedByBreaks(found)),
    namesFold("still-wrong", `Wrong in ${from}, and still wrong in ${to}`, wrong.filter(({ before }) => before === "w")),
    namesFold("also-wrong", `Wrong in ${to}, with no right result in ${from} to compare`, wrong.filter(({ before }) => before !== "w")),
    namesFold("failing", `Fails in ${to}, and has no number in ${from} either`, found.unchanged.filter(({ after }) => after === "f")),
    namesFold("same", "Unchanged", unchanged(SAME)),
    namesFold("screened", `No change of ${found.screenedStep}× or more, and smaller ones were not looked for`, unchanged(SCREENED)),
    namesFold("inconclusive", "Too noisy to tell: no change was found, but noise could hide one", unchanged(INCONCLUSIVE)),
    namesFold("not-comparable", "Not comparable: not timed side by side, or measured in different ways", unchanged(NOT_COMPARABLE)),
    namesFold("one-side", `Measured in ${to} only`, unchanged(NOT_MEASURED)),
    namesFold("other-side", `Measured in ${from} only`, found.unchanged.filter(({ before, after }) => before === "n" && after === "-")),
  ];
}

// The other packages, since one that changes too may be the cause.
function stacksSentence(site, choice, found) {
  const { names, versions } = site.histories[found.compared[0].operation.history];
  const [before, after] = [choice.from, choice.to].map(({ name }) => versions[names.indexOf(name)]);
  const others = Object.keys(after).filter((name) => name in before && name !== choice.axis.subject);
  const moved = others.filter((name) => before[name] !== after[name]).map((name) => `${name} ${before[name]} → ${after[name]}`);
  const kept = others.filter((name) => before[name] === after[name]).map((name) => `${name} ${after[name]}`);
  return [moved.length > 0 && `These changed too, and may be a cause: ${listed(moved)}. `, kept.length > 0 && `Both sides have ${listed(kept)}.`];
}

function comparison(site, choice, found) {
  const breakLine = ({ statement, waysOut }) => html("li", {}, html("b", {}, `${statement}. `), waysOut);
  const coverage = html("p", { id: "coverage", class: found.compared.length ? "note" : "notice" }, coverageSentences(site, choice, found));
  return [
    found.breaks.length > 0 && html("ul", { class: "notice broken" }, found.breaks.map(breakLine)),
    found.oldBreaks.map((one) => html("p", { class: "note wide" }, oldBreakSentences(choice, one))),
    choice.to.limit && html("p", { id: "limit", class: "notice" }, choice.to.limit),
    coverage,
    found.compared.length > 0 && [
      html("div", { class: "columns changes" }, ["worse", "better"].map((tone) => column(site, choice, found, tone))),
      html("h2", {}, "Each library's operations"),
      libraryLines(choice, found),
      html("p", { id: "stacks", class: "note" }, stacksSentence(site, choice, found)),
      html("p", { class: "note" }, "A time is listed if it moved by more than 5% and more than its noise, memory from 10%, and error from 2×. ", found.noise),
    ],
    otherOperations(choice, found),
    html("h2", {}, "Try it on your own training"),
    ownCodeCommand(choice),
  ];
}

const go = route(async (asked) => {
  const [site, axes] = await Promise.all([load("site"), load("upgrades")]);
  if (!axes.length) {
    const command = html("pre", {}, "asv run torch-2.12.1..torch-2.13.0 && asv publish");
    return [html("h1", {}, "No machine has measured two releases yet"), html("p", { class: "lead" }, "To compare two, run:"), command];
  }
  const choice = choiceFrom(site, axes, asked, (axis) => axis.libraries);
  const machines = choice.measuring.map((at) => [site.histories[at].machine, site.histories[at].label]);
  const form = html(
    "form",
    { class: "choice" },
    axes.length > 1 && chooser("axis", "Package", axes.map(({ name, subject }) => [name, subject]), choice.axis.name, (axis) => go({ axis })),
    choiceControls(choice, (choices) => go(choices)),
    machines.length > 1 && chooser("machine", "Machine", [["", "all"], ...machines], choice.machine, (machine) => go(addressOf({ ...choice, machine }))),
  );
  const disorder = orderNotice(choice);
  if (disorder) return [html("h1", {}, "What an upgrade changes"), form, disorder];
  const found = await compare(site, choice);
  return [html("h1", { id: "verdict" }, verdictSentence(choice, found)), form, choice.doubts.map((doubt) => notice(doubt)), comparison(site, choice, found)];
});
