// The front page's answer: the worst of an upgrade in a few sentences, and the chart of one of them.
"use strict";

const MOST_TOLD = 4;
const RELEASES_BEFORE = 4; // that the chart shows before the reader's own
const MOST_OTHERS_NAMED = 2;
const MOST_FAILURES_TOLD = 2; // so that they leave room for a slowdown

// Operations that one error stops, or that one finding covers, are told once.
function causesOf(operations) {
  const causeOf = ([lead]) => (lead.change.isError && lead.error?.join("")) || lead.finding || lead.key;
  return groupedBy(operations, causeOf).map(([[lead], ...others]) => ({ lead, others: others.map(([row]) => row.operation.name) }));
}

function mostTelling(causes, room) {
  const failures = causes.filter(({ lead }) => !lead.change.size);
  const sized = causes.filter(({ lead }) => lead.change.size && !lead.measurement.minor);
  return [...failures.slice(0, Math.max(MOST_FAILURES_TOLD, room - sized.length)), ...sized].slice(0, room);
}

function answerItem(tone, sentence, link, ...details) {
  return html("li", { class: tone }, html("a", { href: link }, sentence), details);
}

function alsoAffected(names) {
  const named = names.slice(0, MOST_OTHERS_NAMED).map((name, at) => [at > 0 && "; ", marked(name)]);
  const rest = names.length - named.length;
  return html("p", {}, "Also affected: ", named, rest > 0 && `; and ${rest} more`, ".");
}

function causeItem(site, choice, { lead, others }, figure) {
  const { subject, change, remedy, operation } = lead;
  const device = operation.device && ` on the ${DEVICES.get(operation.device)}`;
  return answerItem(
    change.tone,
    [marked(subject), ` ${change.predicate}`, device, "."],
    rowLink(site, choice, lead),
    change.isError && lead.error && html("p", {}, marked(lead.error)),
    figure,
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
  return html("li", { id: "already-wrong", class: "aside" }, marked(first.operation.name), ` gives a wrong result ${when}`, more, ".");
}

// It marks the reader's own upgrade, and begins a little before it.
function upgradeFigure(choice, { where, from, to, change }, small) {
  const note = `${change.figure} from ${choice.from.version} to ${choice.to.version}`;
  const marks = () => [{ from, at: to, tone: change.tone, note }];
  return orNotice(() => seriesFigure(where, marks, { since: from - RELEASES_BEFORE, small, outcomes: change.isOfOutcomes }));
}

async function answer(site, choice) {
  const found = await compare(site, choice);
  const rows = beyondBreaks(found);
  const room = Math.max(2, MOST_TOLD - found.breaks.length);
  const worse = mostTelling(causesOf(operationsThatGot("worse", rows)), room);
  const better = mostTelling(causesOf(operationsThatGot("better", rows)), room - worse.length);
  const told = [...worse, ...better];
  const drawn = (told.find(({ lead }) => lead.change.size) ?? told[0])?.lead;
  // A phone has no room beside the sentences, so there a small chart stands among them.
  const [large, small] = drawn ? await Promise.all([false, true].map((isSmall) => upgradeFigure(choice, drawn, isSmall))) : [];
  const sentences = html(
    "ol",
    { class: "answer" },
    found.breaks.map(breakItem),
    told.map((cause) => causeItem(site, choice, cause, cause.lead === drawn && small)),
    found.oldBreaks.map((one) => html("li", { class: "aside" }, oldBreakSentences(choice, one))),
    alreadyWrongItem(choice, found),
  );
  const everything = html("a", { class: "onward", href: `upgrade.html${fragment(addressOf(choice))}` }, "Everything that this upgrade changes");
  const ownCode = html("div", { class: "card" }, html("p", {}, "kernelwatch can measure this upgrade on your own training, and on your own hardware:"), ownCodeCommand(choice));
  const evidence = [large ?? ownCode, found.compared.length > 0 && libraryLines(choice, found)];
  return [
    html("h2", { id: "verdict" }, verdictSentence(choice, found)),
    html("p", { id: "coverage", class: "note" }, coverageSentences(site, choice, found)),
    html("div", { id: "answer", class: "columns" }, html("div", {}, sentences, found.compared.length > 0 && everything), html("div", {}, evidence)),
  ];
}

const go = route(async (asked) => {
  const [site, axes] = await Promise.all([load("site"), load("upgrades")]);
  const choice = choiceFrom(site, axes, asked, (axis) => axis.libraries.slice(0, 1));
  return [
    html("form", { class: "choice" }, choiceControls(choice, (choices) => go(choices))),
    choice.doubts.map((doubt) => notice(doubt)),
    orderNotice(choice) ?? (await answer(site, choice)),
  ];
});
