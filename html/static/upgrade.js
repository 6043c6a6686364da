// The upgrade view: any two releases of torch or of a library, on one machine.
"use strict";

const TIMINGS = ["slower", "faster", "higher", "lower"];

// As `between` in analysis/upgrades.py does. Null if the case worked on neither side.
function judge(found, ends) {
  const [before, after] = ends.map((end) => found.points[end]);
  if (before?.value === undefined && after?.value === undefined) return null;
  if (!before || !after) return { effect: "on one side" };
  const [checkedEffect, checkedRatio] = found.checks?.[ends.join(" ")] ?? [];
  if (checkedEffect) return { effect: checkedEffect, ratio: checkedRatio, checked: true };
  if (before.value === undefined) return after.wrong ? null : { effect: "newly working" };
  if (after.value === undefined) return { effect: "broken" };
  if (before.method !== after.method) return { effect: "not comparable" };
  const bothPaired = Boolean(before.band && after.band);
  const least = bothPaired ? Math.max(UPGRADES.paired, Math.sqrt(before.band * after.band)) : found.factor;
  const [old, now] = [before, after].map((point) => point.judged ?? point.value);
  const moved = Math.abs(now - old) > (least - 1) * Math.min(Math.abs(old), Math.abs(now));
  const effect = moved ? found.effects[now > old ? 0 : 1] : "no change found";
  const ratio = before.value > 0 && after.value > 0 ? after.value / before.value : null;
  return { effect, ratio, bothPaired, least };
}

function topicBlock(topic, rows, effect, headers) {
  rows.sort((a, b) => b.size - a.size);
  const confirmed = rows.filter((row) => row.checked).length;
  const unsure = (row) => TIMINGS.includes(effect) && !row.bothPaired;
  const cells = (row) => [
    html("a", { href: row.link }, row.label),
    ...row.texts,
    row.ratio ? times(row.ratio) : "",
    row.checked ? tag("confirmed") : unsure(row) && tag("unconfirmed"),
  ];
  const size = rows[0].ratio ? `, ${rows.length > 1 ? "up to " : ""}${times(rows[0].ratio)} ` : " ";
  const status = confirmed ? tag("confirmed") : rows.some(unsure) && tag("unconfirmed");
  const share = confirmed > 0 && confirmed < rows.length && ` (${confirmed} of them)`;
  const count = `${rows.length} measurement${rows.length > 1 ? "s" : ""}`;
  const summary = html("summary", {}, html("b", {}, topic), `: ${count}${size}`, status, share, rows[0].aside);
  return html("details", {}, summary, table(headers, rows.map(cells)));
}

function effectBlock(effect, rows, headers) {
  const topics = new Map();
  for (const row of rows) topics.set(row.topic, [...(topics.get(row.topic) ?? []), row]);
  const largest = ([, members]) => Math.max(...members.map((row) => row.size));
  const title = `${effect[0].toUpperCase()}${effect.slice(1)} (${rows.length})`;
  return html(
    "section",
    { "data-effect": effect },
    html("h3", {}, title),
    [...topics]
      .sort((a, b) => largest(b) - largest(a))
      .map(([topic, members]) => topicBlock(topic, members, effect, headers)),
  );
}

function topicsOf(title, rows) {
  const topics = [...new Set(rows.map((row) => row.topic))].sort();
  return topics.length > 0 && html("details", {}, html("summary", {}, `${title} (${rows.length})`), html("p", { class: "note" }, topics.join("; ")));
}

// On which device the cases were compared, and how small a change could be seen.
function coverage(history, compared) {
  const devices = [compared.some((row) => !row.gpu) && "the CPU", compared.some((row) => row.gpu) && "the GPU"];
  const smallest = [true, false].flatMap((paired) => {
    const timed = compared.filter((row) => row.effects[0] === "slower" && row.bothPaired === paired);
    const middle = timed.map((row) => row.least).sort((a, b) => a - b)[timed.length >> 1];
    return middle ? `${times(middle).slice(2)} for ${timed.length} ${paired ? "paired" : "unpaired"} times` : [];
  });
  const onGpu = devices[1] ? "" : " Nothing here says how a GPU fares.";
  return html(
    "span",
    { id: "coverage" },
    compared.length ? `Compared on ${devices.filter(Boolean).join(" and ")} of a machine with ${history.hardware}.${onGpu}` : "Nothing could be compared.",
    smallest.length > 0 && ` The smallest change that could be seen is typically ${smallest.join(", and ")}.`,
  );
}

// PyG is many times faster where its compiled helpers are installed, whichever torch it has.
function loneHelpers(found, ends, names) {
  const sides = ends.map((end) => found.points[end]);
  if (sides.some((side) => side?.value === undefined) || sides[0].helpers === sides[1].helpers) return "";
  const at = sides[0].helpers ? 0 : 1;
  return ` (${sides[at].helpers} installed only for ${pointLabel(names[at])})`;
}

// They may have other cases, or a GPU, and a step can belong to one kind of CPU.
function otherMachines(state) {
  const others = UPGRADES.histories.filter(
    ({ machine, points }) => machine !== state.machine && points.includes(state.from) && points.includes(state.to),
  );
  const links = others.map(({ machine, hardware }, at) => [
    at > 0 && "; ",
    html("a", { href: fragment({ ...state, machine }) }, `${hardware} (${machine})`),
  ]);
  return links.length > 0 && html("p", { id: "elsewhere", class: "note" }, "The same upgrade on other machines, whose cases and steps can differ: ", links, ".");
}

function comparison(history, cases, state) {
  const { from, to } = state;
  const ends = [from, to].map((name) => history.points.indexOf(name));
  if (ends[0] >= ends[1]) {
    const link = ends[0] > ends[1] && html("a", { href: fragment({ ...state, from: to, to: from }) }, "Swap them.");
    return html("p", { class: "card" }, "Choose a later release to upgrade to. ", link);
  }
  const rows = cases.flatMap((found) => {
    const judged = judge(found, ends);
    const size = judged?.ratio ? Math.abs(Math.log(judged.ratio)) : 0;
    const link = `${found.link}&${new URLSearchParams({ from, at: to })}`;
    const aside = loneHelpers(found, ends, [from, to]);
    return judged ? { ...found, ...judged, size, link, aside, texts: ends.map((end) => found.points[end]?.shown) } : [];
  });
  const isLeft = (row) => ["on one side", "not comparable"].includes(row.effect);
  const [compared, left] = [rows.filter((row) => !isLeft(row)), rows.filter(isLeft)];
  const [worse, better] = [UPGRADES.effects.slice(0, UPGRADES.worse), UPGRADES.effects.slice(UPGRADES.worse, -2)];
  const among = (effects) => compared.filter((row) => effects.includes(row.effect));
  const headers = ["measurement", pointLabel(from), pointLabel(to), "change", "checked directly"];
  const column = (title, effects) => {
    const blocks = effects.flatMap((effect) => (among([effect]).length ? effectBlock(effect, among([effect]), headers) : []));
    return [html("h2", {}, title), blocks.length ? blocks : html("p", { class: "note" }, "Nothing, beyond the noise.")];
  };
  const counts = `${among(worse).length} worse, ${among(better).length} better, and ${among(["no change found"]).length} with no change found.`;
  const fails = ({ points, topic }) =>
    points[ends[1]] && points[ends[1]].value === undefined && !among(["broken"]).some((row) => row.topic === topic);
  const failing = [...new Set(cases.filter(fails).map(({ topic }) => topic))].sort();
  const anyway = `Some cases fail in ${pointLabel(to)} and have no number in ${pointLabel(from)} either`;
  return [
    html(
      "p",
      { class: "card" },
      counts,
      left.length > 0 && ` ${left.length} more could not be compared.`,
      " ",
      coverage(history, compared),
      " ",
      html("a", { href: fragment(state) }, "Link to this comparison"),
    ),
    otherMachines(state),
    column("What gets worse", worse),
    failing.length > 0 && html("p", {}, html("b", {}, `${anyway}: `), failing.join("; "), "."),
    column("What gets better", better),
    html("h2", {}, "What this covers"),
    topicsOf("Compared", compared),
    topicsOf("Not compared: measured on one release only", left.filter((row) => row.effect === "on one side")),
    topicsOf("Not compared: measured in different ways", left.filter((row) => row.effect === "not comparable")),
    html("p", { class: "note" }, "To compare the two on your own machine, or with --script step.py on your own code:"),
    html("pre", {}, `kernelwatch check ${from} ${to}`),
  ];
}

// The machine that was asked for, unless another has measured more of the two releases. `from` counts for more.
function historyFor(candidates, asked) {
  const fit = ({ points, machine }) =>
    4 * points.includes(asked.get("from")) + 2 * points.includes(asked.get("to")) + (machine === asked.get("machine"));
  return candidates.reduce((best, one) => (fit(one) > fit(best) ? one : best));
}

// Why the page shows another `key` than the one that was asked for.
function substitution(key, asked, state, candidates) {
  const [wanted, shown] = [asked.get(key), state[key]];
  if (key === "machine" && candidates.some(({ machine }) => machine === wanted)) {
    return `${wanted} has not measured both releases; this is ${shown}.`;
  }
  if (key === "to" && UPGRADES.releases[state.axis].includes(wanted)) {
    return `No machine has measured both ${state.from} and ${wanted}; this is ${shown}.`;
  }
  return `There are no results for ${wanted}; this is ${shown}.`;
}

route((asked) => {
  const { histories } = UPGRADES;
  if (!histories.length) {
    const hint = "No machine has two releases yet. Measure them, and publish again:";
    return [html("p", {}, hint), html("pre", {}, "asv run torch-2.12.1..torch-2.13.0")];
  }
  const holdsAnEnd = ({ points }) => ["from", "to"].some((key) => points.includes(asked.get(key)));
  const { axis } = histories.find((one) => one.axis === asked.get("axis")) ?? histories.find(holdsAnEnd) ?? histories[0];
  const onAxis = histories.filter((one) => one.axis === axis);
  const history = historyFor(onAxis, asked);
  const cases = dataOf(history.file);
  if (!cases) return [];
  const libraries = [...new Set(cases.map(({ library }) => library))].filter((name) => name !== "torch").sort();
  const pick = (key, at) => (history.points.includes(asked.get(key)) ? asked.get(key) : history.points.at(at));
  const using = [...libraries, "torch"].includes(asked.get("using")) ? asked.get("using") : "all";
  const state = { machine: history.machine, axis, from: pick("from", -2), to: pick("to", -1), using };
  const unknown = Object.keys(state).filter((key) => asked.has(key) && asked.get(key) !== state[key]);
  const go = (key) => (value) =>
    (location.hash = fragment(["machine", "axis"].includes(key) ? { axis, [key]: value } : { ...state, [key]: value }));
  const releases = UPGRADES.releases[axis].map((name) => [name, pointLabel(name)]);
  const uses = [["all", "any library"], ["torch", "torch alone"], ...libraries.map((name) => [name, `torch and ${name}`])];
  return [
    html(
      "form",
      {},
      chooser("Package", [...new Map(histories.map((one) => [one.axis, one.library]))], axis, go("axis")),
      chooser("From", releases, state.from, go("from")),
      chooser("To", releases, state.to, go("to")),
      chooser("I use", uses, using, go("using")),
      chooser("Machine", onAxis.map(({ machine }) => [machine, machine]), state.machine, go("machine")),
    ),
    unknown.map((key) => html("p", { class: "card" }, substitution(key, asked, state, onAxis))),
    comparison(history, cases.filter(({ library }) => using === "all" || [using, "torch"].includes(library)), state),
  ];
});
