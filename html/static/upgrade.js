// The upgrade view. analysis/upgrades.py has judged every two releases; this only lays them out.
"use strict";

const TIMINGS = ["slower", "faster", "higher", "lower"];

function topicBlock(topic, rows, effect, headers) {
  rows.sort((a, b) => b.size - a.size);
  const confirmed = rows.filter((row) => row.checked !== undefined).length;
  const unsure = (row) => TIMINGS.includes(effect) && !row.bothPaired;
  const cells = (row) => [
    html("a", { href: row.link }, row.label),
    ...row.texts,
    row.ratio ? times(row.ratio) : "",
    row.checked === undefined
      ? unsure(row) && tag("unconfirmed")
      : [tag("confirmed"), " The change is the check's own."],
  ];
  const size = rows[0].ratio ? `, ${rows.length > 1 ? "up to " : ""}${times(rows[0].ratio)} ` : " ";
  const status = confirmed ? tag("confirmed") : rows.some(unsure) && tag("unconfirmed");
  const share = confirmed > 0 && confirmed < rows.length && ` (${confirmed} of them)`;
  const count = `${rows.length} measurement${rows.length > 1 ? "s" : ""}`;
  const summary = html("summary", {}, html("b", {}, topic), `: ${count}${size}`, status, share);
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

function comparison(history, from, to) {
  const ends = [from, to].map((name) => history.points.indexOf(name));
  if (ends[0] >= ends[1]) {
    const swapped = fragment({ machine: history.machine, from: to, to: from });
    const link = ends[0] > ends[1] && html("a", { href: swapped }, "Swap them.");
    return html("p", { class: "card" }, "Choose a later release to upgrade to. ", link);
  }
  const pair = history.pairs[`${from} ${to}`] ?? { same: 0, rows: [] };
  const rows = pair.rows.map(([at, effect, checked]) => {
    const found = history.cases[at];
    const [before, after] = ends.map((end) => found.values[end]);
    const ratio = checked || (before > 0 && after > 0 ? after / before : null);
    const size = ratio ? Math.abs(Math.log(ratio)) : 0;
    const [texts, bothPaired] = [ends.map((end) => found.shown[end]), found.paired?.[ends[1]]];
    return { ...found, effect, checked, ratio, size, texts, bothPaired };
  });
  const headers = ["measurement", pointLabel(from), pointLabel(to), "change", "paired check"];
  const column = (title, wanted) => {
    const blocks = UPGRADES.effects.flatMap((effect, at) => {
      const chosen = rows.filter((row) => row.effect === at);
      return wanted(at) && chosen.length ? effectBlock(effect, chosen, headers) : [];
    });
    const none = html("p", { class: "note" }, "Nothing, beyond the noise.");
    return [html("h2", {}, title), blocks.length ? blocks : none];
  };
  const worse = rows.filter((row) => row.effect < UPGRADES.worse).length;
  const counts = `${worse} worse, ${rows.length - worse} better, and ${pair.same} with no change found.`;
  const apart = pair.apart && ` ${pair.apart} more were measured in different ways, and are not compared.`;
  const link = fragment({ machine: history.machine, from, to });
  const broken = rows.filter((row) => UPGRADES.effects[row.effect] === "broken");
  const failing = history.failing[to].filter((topic) => !broken.some((row) => row.topic === topic));
  const anyway = `Some cases fail in ${pointLabel(to)} and have no number in ${pointLabel(from)} either`;
  return [
    html("p", { class: "card" }, counts, apart, " ", html("a", { href: link }, "Link to this comparison")),
    column("What gets worse", (at) => at < UPGRADES.worse),
    failing.length > 0 && html("p", {}, html("b", {}, `${anyway}: `), failing.join("; "), "."),
    html("p", { class: "note" }, history.noise),
    column("What gets better", (at) => at >= UPGRADES.worse),
    html("p", { class: "note" }, "To compare the two on your own machine:"),
    html("pre", {}, `kernelwatch check ${from} ${to}`),
  ];
}

route((asked) => {
  const { histories } = UPGRADES;
  if (!histories.length) {
    const hint = "No machine has two releases yet. Measure them, and publish again:";
    return [html("p", {}, hint), html("pre", {}, "asv run torch-2.11.0..torch-2.13.0")];
  }
  const history = histories.find(({ machine }) => machine === asked.get("machine")) ?? histories[0];
  const pick = (key, at) =>
    history.points.includes(asked.get(key)) ? asked.get(key) : history.points.at(at);
  const state = { machine: history.machine, from: pick("from", -2), to: pick("to", -1) };
  const unknown = Object.keys(state).filter((key) => asked.has(key) && asked.get(key) !== state[key]);
  const go = (key) => (value) =>
    (location.hash = fragment(key === "machine" ? { machine: value } : { ...state, [key]: value }));
  const releases = history.points.map((name) => [name, pointLabel(name)]);
  const machines = histories.map(({ machine }) => [machine, machine]);
  return [
    html(
      "form",
      {},
      chooser("From", releases, state.from, go("from")),
      chooser("To", releases, state.to, go("to")),
      chooser("Machine", machines, state.machine, go("machine")),
    ),
    unknown.map((key) =>
      html("p", { class: "card" }, `There are no results for ${asked.get(key)}; this is ${state[key]}.`),
    ),
    comparison(history, state.from, state.to),
  ];
});
