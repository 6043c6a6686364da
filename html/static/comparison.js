// An upgrade between any two releases: what the reader chose, and the judge's stored verdicts on it.
// The front page and the upgrade page both tell it. site/data/upgrades.py writes the data.
"use strict";

const DEVICES = new Map([["cpu", "CPU"], ["cuda", "GPU"]]);
// What is known of an operation that did not change, from the most to the least.
// A screened one was timed only closely enough to show a large change.
const [SAME, SCREENED, INCONCLUSIVE, NOT_COMPARABLE, NOT_MEASURED] = "=six-";
const MOST_TO_LEAST = [SAME, SCREENED, INCONCLUSIVE, NOT_COMPARABLE, NOT_MEASURED];

// What the reader chose.

// By its name, its version, or a version without its last part, such as 2.5.
function releaseNamed(axis, wanted) {
  const exact = axis.releases.find(({ name, version }) => wanted === name || wanted === version);
  return exact ?? axis.releases.findLast(({ version }) => version.startsWith(`${wanted}.`));
}

function axisAskedFor(axes, asked) {
  const hasAnEnd = (axis) => ["from", "to"].some((end) => asked.has(end) && releaseNamed(axis, asked.get(end)));
  return axes.find(({ name }) => name === asked.get("axis")) ?? axes.find(hasAnEnd) ?? axes[0];
}

// A library's own upgrade is about that library, so there is none to choose.
function librariesAskedFor(axis, asked, usual) {
  const using = asked.get("using");
  if (axis.name !== "releases" || using === "all") return axis.libraries;
  if (!using) return usual;
  return axis.libraries.filter((name) => using.split(",").includes(name));
}

// `usualLibraries` takes the axis. `doubts` say where the choice is not the one that was asked for.
function choiceFrom(site, axes, asked, usualLibraries) {
  const axis = axisAskedFor(axes, asked);
  const doubts = [];
  const end = (key, usual) => {
    const found = asked.has(key) && releaseNamed(axis, asked.get(key));
    if (asked.has(key) && !found) doubts.push(`There are no results for ${asked.get(key)}, so this shows ${axis.subject} ${usual.version}.`);
    return found || usual;
  };
  const [from, to] = [end("from", axis.releases[axis.usual]), end("to", axis.releases.at(-1))];
  const hasBoth = (at) => [from, to].every(({ name }) => site.histories[at].names.includes(name));
  const measuring = axis.histories.filter(hasBoth);
  const chosen = measuring.filter((at) => site.histories[at].machine === asked.get("machine"));
  if (asked.has("machine") && !chosen.length && measuring.length) {
    doubts.push("That machine has not measured both releases, so this shows the machines that have.");
  }
  const histories = chosen.length ? chosen : measuring;
  const devices = histories.flatMap((at) => site.histories[at].devices);
  const usualDevice = devices.includes("cuda") && !devices.includes("cpu") ? "cuda" : "cpu";
  return {
    axis, from, to, histories, measuring, doubts,
    machine: chosen.length ? asked.get("machine") : "",
    libraries: librariesAskedFor(axis, asked, usualLibraries(axis)),
    device: DEVICES.has(asked.get("device")) ? asked.get("device") : usualDevice,
  };
}

function addressOf({ axis, from, to, libraries, device, machine }) {
  const isTorch = axis.name === "releases";
  const using = isTorch && (libraries.join(",") || "torch");
  return { axis: !isTorch && axis.name, from: from.version, to: to.version, using, device, machine };
}

function choiceControls(choice, go) {
  const { axis, libraries } = choice;
  const change = (changes) => go(addressOf({ ...choice, ...changes }));
  const releases = axis.releases.map(({ version }) => [version, version]).reverse();
  const end = (key, label) => chooser(key, label, releases, choice[key].version, (version) => change({ [key]: releaseNamed(axis, version) }));
  const library = (name) => {
    const toggled = axis.libraries.filter((other) => (other === name) !== libraries.includes(other));
    const text = name === "tunedops" ? "tunedops (ours)" : name;
    return chip("checkbox", "using", name, text, libraries.includes(name), () => change({ libraries: toggled }));
  };
  const device = ([name, text]) => chip("radio", "device", name, text, name === choice.device, () => change({ device: name }));
  const group = (legend, chips) => html("fieldset", {}, html("legend", {}, legend), html("div", { class: "chips" }, chips));
  return [
    end("from", `I have ${axis.subject}`),
    end("to", `I want ${axis.subject}`),
    axis.name === "releases" && axis.libraries.length > 0 && group("I also use", axis.libraries.map(library)),
    group("I run on a", [...DEVICES].map(device)),
  ];
}

// Null if the later release does come later.
function orderNotice(choice) {
  const { axis, from, to } = choice;
  if (axis.releases.indexOf(from) < axis.releases.indexOf(to)) return null;
  const swap = from !== to && html("a", { href: fragment(addressOf({ ...choice, from: to, to: from })) }, "Swap the two.");
  return notice("Choose a later release than the one that you have. ", swap);
}

// The verdicts.

// Each measurement that changed is a row, the worst first. Each machine has an entry for each of its
// operations, and `operations` has the one entry that knows the most.
async function compare(site, choice) {
  const { axis } = choice;
  const [words, later] = await Promise.all([load(`upgrades-${axis.name}`), load(`upgrades-${axis.name}-${axis.releases.indexOf(choice.from)}`)]);
  const pair = later[choice.to.name];
  const entryOf = (operation, at) => {
    if (!isWanted(site, operation, choice)) return null;
    const [from, to] = [choice.from, choice.to].map(({ name }) => site.histories[operation.history].names.indexOf(name));
    const [before, after] = [operation.outcomes[from], operation.outcomes[to]];
    return { key: operation.name.join(""), operation, from, to, before, after, verdict: pair.unchanged[at] };
  };
  const numbered = words.operations.map(entryOf);
  const rows = [];
  for (let at = 0; at < pair.changes.length; at += 2) {
    const [measurement, change] = [words.measurements[pair.changes[at]], words.changes[pair.changes[at + 1]]];
    if (numbered[measurement.operation]) rows.push(rowOf(words, numbered[measurement.operation], measurement, change));
  }
  const entries = numbered.filter(Boolean);
  const knowledge = (entry) => MOST_TO_LEAST.indexOf(entry.verdict);
  entries.sort((a, b) => knowledge(a) - knowledge(b));
  const operations = groupedBy(entries, ({ key }) => key).map(([best]) => best);
  const changed = new Set(rows.map(({ key }) => key));
  const isCompared = ({ key, verdict }) => changed.has(key) || [SAME, SCREENED, INCONCLUSIVE].includes(verdict);
  const breaks = choice.libraries.flatMap((library) => choice.to.breaks?.[library] ?? []);
  const isNew = ({ library, explainsErrors }) => {
    const before = choice.from.breaks?.[library];
    return !before || (explainsErrors && !before.explainsErrors);
  };
  return {
    rows, entries, operations,
    screenedStep: words.screenedStep,
    compared: operations.filter(isCompared),
    unchanged: operations.filter(({ key }) => !changed.has(key)),
    processors: [...new Set(entries.filter(isCompared).map(({ operation }) => site.histories[operation.history].processors[operation.device]))],
    noise: choice.histories.map((at) => pair.noise[at]).find(Boolean),
    breaks: breaks.filter(isNew),
    oldBreaks: breaks.filter((one) => !isNew(one)),
  };
}

function isWanted(site, { history, library, device }, choice) {
  const devices = device ? [device] : site.histories[history].devices;
  return choice.histories.includes(history) && devices.includes(choice.device) && ["torch", ...choice.libraries].includes(library);
}

function rowOf(words, { key, operation, from, to }, measurement, change) {
  const [, , finding] = measurement.steps?.find(([at, tone]) => from < at && at <= to && tone === change.tone) ?? [];
  const isWorse = change.tone === "worse";
  return {
    key, operation, from, to, measurement, change, finding,
    subject: change.isOfOperation ? operation.name : measurement.subject,
    phrase: measurement.phrase ?? measurement.subject,
    where: { history: operation.history, shard: measurement.shard, case: measurement.case, benchmark: measurement.benchmark },
    error: isWorse ? words.errors[measurement.errors?.[to]] : null,
    remedy: isWorse ? words.remedies[measurement.remedies?.[to]] : null,
  };
}

// A list of rows for each operation that has changed in this direction, the worst or best first.
function operationsThatGot(tone, rows) {
  return groupedBy(rows.filter(({ change }) => change.tone === tone), ({ key }) => key);
}

// Where a library does not work at all, its errors are no further news, whichever operations they stop.
function beyondBreaks({ rows, breaks }) {
  const broken = breaks.filter(({ explainsErrors }) => explainsErrors).map(({ library }) => library);
  const failing = rows.filter(({ change }) => change.isError);
  const explained = new Set(failing.filter(({ operation }) => broken.includes(operation.library)).map(({ error }) => error));
  return rows.filter(({ change, error }) => !(change.isError && explained.has(error)));
}

// A row for each operation that only those errors stop. No count of what gets worse includes them.
function stoppedByBreaks(found) {
  const otherwiseWorse = new Set(operationsThatGot("worse", beyondBreaks(found)).map(([lead]) => lead.key));
  return operationsThatGot("worse", found.rows).map(([lead]) => lead).filter(({ key }) => !otherwiseWorse.has(key));
}

function rowLink(site, choice, row) {
  if (row.finding) return `finding.html#${row.finding}`;
  return caseLink(site, row.where, { from: choice.from.name, at: choice.to.name });
}

// The comparison in words.

function spanOf({ axis, from, to }) {
  return `From ${axis.subject} ${from.version} to ${to.version}`;
}

function brokenLibraries({ breaks }) {
  return `the newest ${listed(breaks.map(({ library }) => library))}`;
}

function verdictSentence(choice, found) {
  const rows = beyondBreaks(found);
  const [worse, better] = [operationsThatGot("worse", rows), operationsThatGot("better", rows)];
  const wrong = worse.filter(([lead]) => lead.change.isWrong).length;
  const others = worse.length - wrong;
  const verb = (count, plural) => (count === 1 ? `${plural}s` : plural);
  const parts = [];
  const noun = found.breaks.length ? "other operation" : "operation";
  if (found.breaks.length) parts.push(`${brokenLibraries(found)} ${verb(found.breaks.length, "fail")}`);
  if (wrong) parts.push(`${counted(wrong, noun)} ${verb(wrong, "begin")} to give a wrong result`);
  if (others) parts.push(`${wrong ? `${others} more` : counted(others, noun)} ${verb(others, "get")} worse`);
  if (!found.compared.length) parts.push(`nothing was measured on a ${DEVICES.get(choice.device)}`);
  else if (!worse.length) parts.push(`${found.breaks.length ? "nothing else" : "nothing"} was seen to get worse`);
  if (better.length) parts.push(`${worse.length ? better.length : counted(better.length, "operation")} ${verb(better.length, "get")} better`);
  return `${spanOf(choice)}: ${parts.join(", ")}`;
}

// A line for each library, so that none is passed over in silence.
function libraryLines(choice, found) {
  const measured = new Set(found.operations.map(({ operation }) => operation.library));
  const names = choice.axis.name === "releases" ? ["torch", ...choice.libraries] : [...measured];
  const item = (library) => html("li", { "data-library": library }, html("b", {}, library), " ", html("span", {}, libraryLine(library, found)));
  return html("ul", { class: "libraries" }, names.map(item));
}

function libraryLine(library, found) {
  const own = (items) => items.filter(({ operation }) => operation.library === library);
  const compared = own(found.compared).length;
  if (!compared) return "not measured with both releases";
  const rows = own(beyondBreaks(found));
  const [worse, stopped] = [operationsThatGot("worse", rows).length, own(stoppedByBreaks(found)).length];
  const unchanged = (verdict) => own(found.unchanged).filter((entry) => entry.verdict === verdict).length;
  const counts = [
    [worse, "worse"],
    [operationsThatGot("better", rows).length, "better"],
    [stopped, "stopped by a library that fails"],
    [unchanged(SAME), "unchanged"],
    [unchanged(SCREENED), `only checked for a change of ${found.screenedStep}× or more, with none found`],
    [unchanged(INCONCLUSIVE), "too noisy to tell"],
  ].filter(([count]) => count);
  const said = counts.map(([count, words], at) => `${at ? count : counted(count, "operation")} ${words}`).join("; ");
  return worse + stopped ? said : `nothing worse: ${said}`;
}

// Where it was measured, and what was not.
function coverageSentences(site, choice, found) {
  const [device, other] = [choice.device, choice.device === "cpu" ? "cuda" : "cpu"];
  if (!choice.measuring.length) return "No machine has measured both of these releases.";
  const hasOther = choice.measuring.some((at) => site.histories[at].devices.includes(other));
  const link = html("a", { href: fragment(addressOf({ ...choice, device: other, machine: "" })) }, `See what changes on a ${DEVICES.get(other)}.`);
  if (!found.compared.length) {
    const name = DEVICES.get(device);
    const known = site.findingDevices.includes(device) && html("a", { href: `findings.html#device=${device}` }, `See all findings on a ${name}.`);
    return [html("b", {}, `No ${name} has run both releases,`), " so the upgrade is not known to be safe there. ", hasOther && link, " ", known];
  }
  const measured = `These figures are from ${listed(found.processors)}. `;
  return hasOther ? [measured, link] : [html("b", {}, `Not measured on a ${DEVICES.get(other)}. `), measured];
}

// Operations that give a wrong result after the upgrade, although it is not seen to cause that.
function alreadyWrong(found) {
  const told = new Set(found.rows.filter(({ change }) => change.isWrong).map(({ key }) => key));
  const wrong = found.entries.filter(({ key, after }) => after === "w" && !told.has(key));
  return groupedBy(wrong, ({ key }) => key).map(([first]) => first);
}

function oldBreakSentences(choice, { statement, waysOut }) {
  return `${statement}, and fails with ${choice.from.version} too. ${waysOut}`;
}

function remedyBlock({ code, outcome }) {
  return html("div", { class: "remedy" }, html("p", {}, "Write this instead. ", marked(outcome)), html("pre", { class: "python" }, code));
}

function ownCodeCommand({ from, to }) {
  return html("pre", { id: "command" }, `kernelwatch check ${from.name} ${to.name} -- train.py`);
}
