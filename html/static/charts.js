// Draws blocks.Chart, at the width that the page gives it. Each line has its own marker and dash.
"use strict";

const MARKERS = [
  "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  "M-4-4h8v8h-8z",
  "M0-5l5 9h-10z",
  "M0-5l5 5l-5 5l-5-5z",
  "M0 5l5-9h-10z",
  "M-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z",
  "M-5 0l9-5v10z",
  "M0-6l1.6 4l4.2.2l-3.3 2.8l1.1 4.2l-3.6-2.4l-3.6 2.4l1.1-4.2l-3.3-2.8l4.2-.2z",
  "M5 0l-9-5v10z",
  "M-5-5h10l-10 10h10z",
  "M-6-2h12v4h-12z",
  "M-2-6h4v12h-4z",
];
const DASHES = ["", "6 3", "2 3", "8 3 2 3"];
const FRAME = { left: 62, right: 14, bottom: 44, plot: 220, row: 16 };

function marker(style, x, y) {
  return svg("path", { d: MARKERS[style % MARKERS.length], transform: `translate(${x} ${y})` });
}

function lineGroup(style, ...children) {
  const dash = DASHES[style % DASHES.length];
  return svg("g", { class: `line s${style % MARKERS.length}`, "stroke-dasharray": dash }, children);
}

// Logarithmic unless it is asked to be linear or a value forbids it. A linear scale shows zero.
function scale(values, from, to, most, linear) {
  const log = !linear && values.every((value) => value > 0);
  const warp = log ? Math.log10 : (value) => value;
  const warped = log ? values.map(warp) : [0, ...values];
  let [low, high] = [Math.min(...warped), Math.max(...warped)];
  const margin = log ? Math.max(0.06 * (high - low), 0.25 - (high - low) / 2) : 0.08 * (high - low);
  [low, high] = [log || low < 0 ? low - margin : low, high + (margin || 1)];
  let ticks = [];
  if (log) {
    const step = Math.ceil((high - low) / most);
    const leads = 3 * (high - low) <= most ? [1, 2, 5] : 2 * (high - low) <= most ? [1, 3] : [1];
    for (let power = Math.floor(low / step) * step; power <= high; power += step) {
      ticks.push(...leads.map((lead) => lead * 10 ** power));
    }
    ticks = ticks.filter((tick) => warp(tick) >= low && warp(tick) <= high);
  } else {
    const least = (high - low) / most;
    const unit = 10 ** Math.floor(Math.log10(least));
    const step = unit * [1, 2, 5, 10].find((lead) => lead * unit >= least);
    for (let count = Math.ceil(low / step); count * step <= high; count++) ticks.push(count * step);
  }
  return { log, ticks, at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from) };
}

function categories(names, from, to) {
  const every = Math.ceil((names.length * 18) / (to - from));
  return {
    ticks: names.map((_, at) => at).filter((at) => (names.length - 1 - at) % every === 0),
    at: (at) => from + ((at + 0.5) / names.length) * (to - from),
    slanted: (to - from) / names.length < 7.5 * Math.max(...names.map((name) => name.length)),
  };
}

function axes(chart, x, y, box) {
  const title = (axis, { log }) => `${axis.label}${log ? " (log scale)" : ""}`;
  const below = (tick) => {
    const place = `translate(${x.at(tick)} ${box.bottom + 15})${x.slanted ? " rotate(-40)" : ""}`;
    const text = chart.x.names?.[tick] ?? quantity(tick, chart.x.unit);
    return svg("text", { transform: place, "text-anchor": x.slanted ? "end" : "middle" }, text);
  };
  const beside = (tick) => [
    svg("path", { class: "grid", d: `M${box.left} ${y.at(tick)}H${box.right}` }),
    svg(
      "text",
      { x: box.left - 6, y: y.at(tick) + 4, "text-anchor": "end" },
      quantity(tick, chart.y.unit),
    ),
  ];
  const middle = { x: (box.left + box.right) / 2, y: box.height - 5, "text-anchor": "middle" };
  return [
    y.ticks.map(beside),
    x.ticks.map(below),
    svg("path", { class: "axis", d: `M${box.left} ${box.top}V${box.bottom}H${box.right}` }),
    svg("text", middle, title(chart.x, x)),
    svg("text", { x: 0, y: 11 }, title(chart.y, y)),
  ];
}

// Lines with the same values would hide each other, so each is moved a little to the side.
function aside(chart, line) {
  return chart.joined && !chart.x.names ? 3 * (chart.lines.indexOf(line) - (chart.lines.length - 1) / 2) : 0;
}

function drawLine(chart, line, x, y, gapRows) {
  let pen = "M";
  const path = line.dots.map((dot) => {
    const step = dot.y == null ? "" : `${pen}${x.at(dot.x) + aside(chart, line)} ${y.at(dot.y)}`;
    pen = dot.y == null ? "M" : "L";
    return step;
  });
  const draw = (dot) => {
    const across = x.at(dot.x) + aside(chart, line);
    const value = dot.y == null ? null : quantity(dot.y, chart.y.unit);
    const place = chart.x.names?.[dot.x] ?? quantity(dot.x, chart.x.unit);
    const tip = svg("title", {}, [line.name, place, value, dot.note].filter(Boolean).join(", "));
    let shapes;
    if (dot.y == null) {
      const height = 26 + FRAME.row * gapRows.indexOf(line);
      const cross = svg("text", { x: across, y: height + 5, class: "cross" }, "✕");
      shapes = [cross, chart.lines.length > 1 && marker(line.style, across - 14, height)];
    } else {
      const whisker = `M${across} ${y.at(dot.low ?? dot.y)}V${y.at(dot.high ?? dot.y)}`;
      shapes = [svg("path", { class: "whisker", d: whisker }), marker(line.style, across, y.at(dot.y))];
    }
    return svg(dot.link ? "a" : "g", { href: dot.link || null }, tip, shapes);
  };
  const stroke = chart.joined && svg("path", { class: "stroke", d: path.join("") });
  return lineGroup(line.style, stroke, line.dots.map(draw));
}

// Each in the nearest place that no marker and no other label has, with a line to its dot.
function labels(dots, x, y, box) {
  const taken = dots.map((dot) => ({ left: x.at(dot.x) - 6, right: x.at(dot.x) + 6, top: y.at(dot.y) + 4 }));
  const draw = (dot) => {
    const [across, down, width] = [x.at(dot.x), y.at(dot.y), 6.5 * dot.note.length];
    const places = Array.from({ length: 61 }, (_, at) => (at % 2 ? -1 : 1) * 4 * Math.ceil(at / 2)).flatMap((shift) =>
      [across + 16, across - 16 - width].map((left) => ({ left, right: left + width, top: down + 4 + shift })),
    );
    const fits = ({ left, right, top }) =>
      left > box.left && right < box.right + FRAME.right && top > box.top && top < box.bottom - 2 &&
      !taken.some((other) => Math.abs(other.top - top) < 12 && left < other.right && other.left < right);
    const place = places.find(fits) ?? places[0];
    taken.push(place);
    const flipped = place.left < across;
    const end = flipped ? place.right : place.left;
    return [
      svg("path", { class: "leader", d: `M${across} ${down}L${end + (flipped ? 2 : -2)} ${place.top - 4}` }),
      svg("text", { x: end, y: place.top, class: "label", "text-anchor": flipped ? "end" : "start" }, dot.note),
    ];
  };
  return dots.filter((dot) => dot.note).sort((a, b) => b.y - a.y).map(draw);
}

function plot(chart, width) {
  const dots = chart.lines.flatMap((line) => line.dots);
  const numbers = dots.filter((dot) => dot.y != null);
  const gapRows = chart.lines.filter((line) => line.dots.some((dot) => dot.y == null));
  const top = 22 + FRAME.row * gapRows.length;
  const height = chart.joined ? FRAME.plot : 1.6 * FRAME.plot; // labels need room
  const box = { left: FRAME.left, right: width - FRAME.right, top, bottom: top + height };
  const x = chart.x.names
    ? categories(chart.x.names, box.left, box.right)
    : scale(dots.map((dot) => dot.x), box.left, box.right, (box.right - box.left) / 55);
  box.height = box.bottom + FRAME.bottom + (x.slanted ? 26 : 0);
  const heights = numbers.flatMap((dot) => [dot.y, dot.low ?? dot.y, dot.high ?? dot.y]);
  const narrow = chart.x.names && Math.max(...heights) <= 20 * Math.min(...heights);
  const y = scale(heights.length ? heights : [1], box.bottom, box.top, 6, narrow);
  const rule = (mark, at) => {
    const anchor = x.at(mark.x) > box.right - 60 ? "end" : "start";
    const place = { x: x.at(mark.x) + (anchor === "end" ? -4 : 4), y: top + 11 + 13 * (at % 3) };
    return [
      svg("path", { class: "rule", d: `M${x.at(mark.x)} ${top}V${box.bottom}` }),
      svg("text", { ...place, class: "label", "text-anchor": anchor }, mark.note),
    ];
  };
  return svg(
    "svg",
    { width, height: box.height, role: "group", "aria-label": chart.caption },
    axes(chart, x, y, box),
    !chart.joined && labels(numbers, x, y, box),
    chart.lines.map((line) => drawLine(chart, line, x, y, gapRows)),
    chart.marks.map(rule),
  );
}

function legend(chart) {
  const sample = (line) => {
    const stroke = chart.joined && svg("path", { class: "stroke", d: "M0 7H30" });
    const drawn = lineGroup(line.style, stroke, marker(line.style, 15, 7));
    return html("span", {}, svg("svg", { width: 30, height: 14 }, drawn), line.name);
  };
  const gaps = chart.lines.flatMap((line) => line.dots).filter((dot) => dot.y == null);
  const outcomes = [...new Set(gaps.map((dot) => dot.note))].join(" or ");
  const samples = chart.lines.length > 1 || !chart.joined ? chart.lines.map(sample) : [];
  return html("div", { class: "legend" }, samples, outcomes && html("span", {}, `✕ ${outcomes}`));
}

// For a reader with no mouse.
function values(chart) {
  const row = (line, dot) => [
    [line.name, dot.y != null && dot.note].filter(Boolean).join(", "),
    quantity(dot.x, chart.x.unit),
    html(dot.link ? "a" : "span", { href: dot.link || null }, dot.y == null ? dot.note : quantity(dot.y, chart.y.unit)),
  ];
  const rows = chart.lines.flatMap((line) => line.dots.map((dot) => row(line, dot)));
  return html("details", { class: "values" }, html("summary", {}, "Its values"), table(["", chart.x.label, chart.y.label], rows));
}

function drawChart(figure, chart) {
  const holder = html("div", { class: "plot" });
  figure.append(holder, legend(chart));
  let drawnAt = 0;
  new ResizeObserver(() => {
    if (!holder.clientWidth || holder.clientWidth === drawnAt) return;
    drawnAt = holder.clientWidth;
    requestAnimationFrame(() => holder.replaceChildren(plot(chart, drawnAt)));
  }).observe(holder);
  return figure;
}

for (const data of document.querySelectorAll("figure.chart > script")) {
  const chart = JSON.parse(data.textContent);
  drawChart(data.parentElement, chart).append(values(chart));
}
