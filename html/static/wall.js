// The front page's wall: a small chart for each operation that has moved. site/data/wall.py chooses them.
"use strict";

const FIRST_TILES = 12;
const MORE_TILES = 48;

function tile(site, { title, finding, where, series, device }) {
  const chart = seriesChart(site, where, series, series.steps, { small: true });
  const detail = `${site.benchmarks[where.benchmark].label}${device}`;
  return html("a", { class: "tile", href: `finding.html#${finding}` }, html("b", {}, marked(title)), html("small", {}, detail), chart);
}

function wall(site, groups) {
  let { group, count } = history.state?.wall ?? { group: 0, count: FIRST_TILES };
  const tiles = html("div", { class: "tiles" });
  const more = html("button", { click: () => show(group, count + MORE_TILES) });
  function show(wantedGroup, wantedCount) {
    if (wantedGroup !== group) fill(tiles);
    [group, count] = [wantedGroup, wantedCount];
    const all = groups[group].tiles;
    tiles.append(...all.slice(tiles.children.length, count).map((one) => tile(site, one)));
    more.hidden = all.length <= count;
    more.textContent = `Show ${Math.min(MORE_TILES, all.length - count)} more`;
  }
  tiles.addEventListener("click", () => keep({ wall: { group, count } }));
  show(group, count);
  const tab = ({ name, tiles }, at) => chip("radio", "wall", at, `${name} (${tiles.length})`, at === group, () => show(at, FIRST_TILES));
  return [html("div", { class: "chips" }, groups.map(tab)), tiles, more];
}

orNotice(async () => wall(...(await Promise.all([load("site"), load("wall")])))).then((content) => {
  fill(document.getElementById("wall"), content);
  restorePlace();
});
