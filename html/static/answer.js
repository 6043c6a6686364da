// The front page's answer: the worst of an upgrade in a few sentences, and the chart of one of them.
"use strict";

const MOST_TOLD = 4;
const RELEASES_BEFORE = 2; // that the chart shows before the reader's own
const MOST_OTHERS_NAMED = 2;
const MOST_FAILURES_TOLD = 2; // so that they leave room for a slowdown

// Operations that one error stops, or that one finding covers, are told once.
function causesOf(operations) {
  const causeOf = ([lead]) => (lead.change.isError && lead.error?.join("")) || lead.finding || lead.key;
  return groupedBy(operations, causeOf).map(([[lead], ...others]) => {
    // Under `F.dropout(x, 0.5)`, a bare `F.dropout` would tell nothing new.
    const isNews = (name) => !lead.operation.name.join("").startsWith(`${name.join("")}(`);
    return { lead, others: others.map(([row]) => row.operation.name).filter(isNews) };
  });
}

function mostTelling(causes, room) {
  const failures = causes.filter(({ lead }) => !lead.change.size);
  const sized = causes.filter(({ lead }) => lead.change.size && !lead.measurement.minor);
  const eligible = new Set([...failures.slice(0, Math.max(MOST_FAILURES_TOLD, room - sized.length)), ...sized]);
  return causes.filter((cause) => eligible.has(cause)).slice(0, room);
}

function answerItem(tone, sentence, link, ...details) {
  return html("li", { class: tone }, html("a", { href: link }, sentence), details);
}

function alsoAffected(names) {
  const named = names.slice(0, MOST_OTHERS_NAMED).map((name, at) => [at > 0 && "; ", marked(name)]);
  const rest = names.length - named.length;
  return html("p", {}, "Also affected: ", named, rest > 0 && `; and ${rest} more`, ".");
}

function causeItem(site, choice, { lead, others }) {
  const { subject, change, remedy, operation } = lead;
  const device = operation.device && ` on the ${DEVICES.get(operation.device)}`;
  return answerItem(
    change.tone,
    [marked(subject), ` ${change.predicate}`, device, "."],
    rowLink(site, choice, lead),
    change.isError && lead.error && html("p", { class: "error" }, marked(lead.error)),
    remedy && remedyBlock(remedy),
    others.length > 0 && alsoAffected(others),
  );
}

function breakItem({ statement, waysOut }) {
  return answerItem("worse", `${statement}.`, "compatibility.html", waysOut && html("p", {}, waysOut));
}

// Wrong results that no comparison shows, as the earlier release has no right one.
function alreadyWrongItem(choice, found) {
  const [first, ...others] = alreadyWrong(found);
  if (!first) return null;
  const more = others.length > 0 && `, as ${others.length === 1 ? "does" : "do"} ${others.length} more`;
  const when = first.before === "w" ? "in both releases" : `in ${choice.to.version}`;
  return html("li", { id: "already-wrong" }, marked(first.operation.name), ` gives a wrong result ${when}`, more, ".");
}

function olderProblems(choice, found) {
  const items = present([found.oldBreaks.map((one) => html("li", {}, oldBreakSentences(choice, one))), alreadyWrongItem(choice, found)]);
  const title = html("b", {}, `Other known problems with ${choice.axis.subject} ${choice.to.version}`);
  return items.length > 0 && html("div", { class: "older note" }, title, html("ul", {}, items));
}

// It marks the reader's two releases, and the one between them that made the difference.
function upgradeFigure(site, choice, { where, from, to, change }) {
  const marksAmong = (steps) => {
    const jump = steps.find(({ at, tone }) => from < at && at <= to && tone === change.tone);
    if (!jump) return [{ from, at: to, tone: change.tone, note: `${change.figure} from ${choice.from.version} to ${choice.to.version}` }];
    if (jump.from === from && jump.at === to) return [jump];
    const note = `${change.figure}, after a jump in ${site.histories[where.history].ticks[jump.at]}`;
    return [{ from, at: from, note: "you have" }, { from: to, at: to, note: "you want" }, { ...jump, note }];
  };
  return orNotice(() => seriesFigure(where, marksAmong, { since: from - RELEASES_BEFORE, brief: true, outcomes: change.isOfOutcomes }));
}

// It names what fails, and then the change that the chart shows. Without one, it gives the counts.
function headline(choice, found, drawn) {
  if (!drawn?.change.size || drawn.change.tone !== "worse") return verdictSentence(choice, found);
  const changes = operationsThatGot("worse", beyondBreaks(found)).map(([lead]) => lead.change);
  const [wrong, errors] = [changes.filter(({ isWrong }) => isWrong).length, changes.filter(({ isError }) => isError).length];
  const stopped = present([found.breaks.length > 0 && brokenLibraries(found), errors > 0 && counted(errors, found.breaks.length ? "other operation" : "operation")]);
  const failures = present([
    stopped.length > 0 && `${listed(stopped)} stopped working, `,
    wrong > 0 && `${counted(wrong, "operation")} began to give a wrong result, `,
  ]);
  return [`${spanOf(choice)}: `, failures, failures.length > 0 && "and ", marked(drawn.phrase), ` ${drawn.change.predicate}`];
}

async function answer(site, choice) {
  const found = await compare(site, choice);
  const rows = beyondBreaks(found);
  const room = Math.max(2, MOST_TOLD - found.breaks.length);
  const worse = mostTelling(causesOf(operationsThatGot("worse", rows)), room);
  const better = mostTelling(causesOf(operationsThatGot("better", rows)), room - worse.length);
  const told = [...worse, ...better];
  const drawn = (told.find(({ lead }) => lead.change.size) ?? told[0])?.lead;
  const sentences = html("ol", { class: "answer" }, found.breaks.map(breakItem), told.map((cause) => causeItem(site, choice, cause)));
  const everything = html("a", { class: "onward", href: `upgrade.html${fragment(addressOf(choice))}` }, "Everything that this upgrade changes");
  const ownCode = html("div", { class: "card" }, html("p", {}, "kernelwatch can measure this upgrade on your own training, and on your own hardware:"), ownCodeCommand(choice));
  const wasCompared = found.compared.length > 0;
  return [
    html("h2", { id: "verdict" }, headline(choice, found, drawn)),
    html("p", { id: "coverage", class: "note" }, coverageSentences(site, choice, found)),
    html(
      "div",
      { id: "answer", class: "columns" },
      html("div", {}, sentences, wasCompared && everything, olderProblems(choice, found)),
      html("div", { class: "evidence" }, drawn ? await upgradeFigure(site, choice, drawn) : ownCode, wasCompared && libraryLines(choice, found)),
    ),
  ];
}

function otherPackages(axes, choice) {
  const link = ({ name, subject }, at) => [at > 0 && ", ", html("a", { href: `upgrade.html${fragment({ axis: name })}` }, subject)];
  const others = axes.filter((axis) => axis !== choice.axis);
  return others.length > 0 && html("p", { id: "packages", class: "note" }, "Or see an upgrade of another package: ", others.map(link), ".");
}

const go = route(async (asked) => {
  const [site, axes] = await Promise.all([load("site"), load("upgrades")]);
  const choice = choiceFrom(site, axes, asked, (axis) => axis.libraries.slice(0, 1));
  return [
    html("form", { class: "choice" }, choiceControls(choice, (choices) => go(choices))),
    choice.doubts.map((doubt) => notice(doubt)),
    orderNotice(choice) ?? (await answer(site, choice)),
    otherPackages(axes, choice),
  ];
});
