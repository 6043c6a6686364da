// Draws the charts of site/blocks.py as SVG, at the width that the page gives them.
//
// A chart of the kind "history" has releases or commits along x. A "curve" and a "scatter" have
// numbers on logarithmic scales. Every dot is at its true position: only labels make way for each
// other. Text only ever becomes text nodes.
"use strict";

const Charts = (() => {
  const ROW = 16; // the height of a line of text
  const WIDEST_LINEAR_SPAN = 30; // of a history's values, the highest over the lowest
  const MOST_DOTS_SHOWN = 60; // more would merge, so then the line stands alone
  const MOST_STEP_ROWS = 3;
  const SPREAD_KEY = "pale bars: the middle half of the timings";
  const UNITS = new Map([
    ["seconds", [[1, " s"], [1e-3, " ms"], [1e-6, " µs"], [1e-9, " ns"]]],
    ["bytes", [[1e9, " GB"], [1e6, " MB"], [1e3, " kB"], [1, " B"]]],
  ]);

  // Elements and text.

  function filled(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...children.flat(Infinity).filter(Boolean));
    return element;
  }

  function shape(tag, attributes, ...children) {
    return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
  }

  function element(tag, attributes, ...children) {
    return filled(document.createElement(tag), attributes, children);
  }

  function text(words, x, y, kind, anchor = "start") {
    return shape("text", { x, y, class: kind, "text-anchor": anchor }, words);
  }

  function quantity(value, unit) {
    const rounded = Number(value.toPrecision(3));
    const scales = UNITS.get(unit);
    if (!scales) {
      const isTiny = rounded !== 0 && Math.abs(rounded) < 0.01;
      return isTiny ? rounded.toExponential() : rounded.toLocaleString("en", { maximumSignificantDigits: 3 });
    }
    if (rounded === 0) return "0";
    const [size, suffix] = scales.find(([least]) => rounded >= least) ?? scales.at(-1);
    return `${Number((rounded / size).toPrecision(3))}${suffix}`;
  }

  const ruler = document.createElement("canvas").getContext("2d");

  // In the font of charts.css, at its heaviest.
  function widthOf(words) {
    ruler.font = "600 12px system-ui, sans-serif";
    return ruler.measureText(words).width;
  }

  function shortened(words, room) {
    if (widthOf(words) <= room) return words;
    let kept = words;
    while (kept && widthOf(`${kept}…`) > room) kept = kept.slice(0, -1);
    return `${kept}…`;
  }

  // A name that is too long for one row may break after a dot.
  function wrapped(words, room) {
    const pieces = words.split(/(?<= )/).flatMap((word) => (widthOf(word) > room ? word.split(/(?<=[._])/) : word));
    const rows = [];
    for (const piece of pieces) {
      const fits = rows.length && widthOf((rows.at(-1) + piece).trimEnd()) <= room;
      rows.push(fits ? rows.pop() + piece : piece);
    }
    return rows.filter(Boolean).map((row) => shortened(row.trimEnd(), room));
  }

  // Scales. Each has its ticks, and gives a value's place as a share of the axis.

  function linearScale(values, mostTicks) {
    const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
    const span = 1.06 * (most - least) || 1;
    const magnitude = 10 ** Math.floor(Math.log10(span / mostTicks));
    const step = magnitude * [1, 2, 5, 10].find((lead) => lead * magnitude >= span / mostTicks);
    const ticks = [];
    for (let count = Math.ceil(least / step); count * step <= least + span; count++) ticks.push(count * step);
    return { ticks, share: (value) => (value - least) / span };
  }

  function logScale(values, mostTicks) {
    const logs = values.map(Math.log10);
    const [least, most] = [Math.min(...logs), Math.max(...logs)];
    const margin = Math.max(0.05 * (most - least), 0.25 - (most - least) / 2);
    const [low, decades] = [least - margin, most - least + 2 * margin];
    const leads = [[1, 2, 5], [1, 3]].find((some) => some.length * decades <= mostTicks) ?? [1];
    const step = Math.ceil(decades / mostTicks);
    const share = (value) => (Math.log10(value) - low) / decades;
    const ticks = [];
    for (let power = Math.floor(low / step) * step; power <= low + decades; power += step) {
      ticks.push(...leads.map((lead) => lead * 10 ** power));
    }
    return { isLog: true, share, ticks: ticks.filter((tick) => share(tick) >= 0 && share(tick) <= 1) };
  }

  function verticalScale(chart) {
    const values = numbersOf(chart).flatMap((dot) => [dot.y, dot.low ?? dot.y, dot.high ?? dot.y]);
    if (!values.length) return { ticks: [], share: () => 0 };
    const least = Math.min(...values);
    const wantsLog = chart.kind !== "history" || Math.max(...values) > WIDEST_LINEAR_SPAN * least;
    return wantsLog && least > 0 ? logScale(values, 7) : linearScale(values, 6);
  }

  // A history's ticks are thinned out from the newest backwards, until their names fit.
  function horizontalScale(chart, width) {
    const places = [...new Set(dotsOf(chart).map((dot) => dot.x))].sort((a, b) => a - b);
    if (chart.kind === "scatter") return logScale(places, width / 70);
    if (chart.kind === "curve") return { ...logScale(places, 1), ticks: places };
    const last = chart.ticks.length - 1;
    const inset = Math.min(0.1, 10 / width);
    const share = (at) => (last ? inset + (at / last) * (1 - 2 * inset) : 0.5);
    if (chart.small) return { share, ticks: [...new Set([0, last])] };
    const room = Math.max(...chart.ticks.map(widthOf)) + 8;
    const every = Math.max(1, Math.ceil((room * last) / (width * (1 - 2 * inset))));
    return { share, ticks: [...chart.ticks.keys()].filter((at) => (last - at) % every === 0) };
  }

  function dotsOf(chart) {
    return chart.lines.flatMap((line) => line.dots);
  }

  function numbersOf(chart) {
    return dotsOf(chart).filter((dot) => dot.y != null);
  }

  function tickName(chart, x) {
    return chart.kind === "history" ? chart.ticks[x] : quantity(x, chart.x.unit);
  }

  function colourOf(line) {
    return `s${(line.style ?? 0) % 8}`;
  }

  // The rows above the plot, which name the steps and mark the failures.

  // Puts things side by side, in as few rows as it can. Row 0 is the nearest to the plot.
  class Shelf {
    rows = [];

    rowFor(left, right) {
      const isFree = (row) => row.every(([from, to]) => right + 8 <= from || to + 8 <= left);
      const free = this.rows.findIndex(isFree);
      return free < 0 ? this.rows.length : free;
    }

    put(left, right) {
      const row = this.rowFor(left, right);
      (this.rows[row] ??= []).push([left, right]);
      return row;
    }
  }

  function centredAt(middle, words, width) {
    const shown = shortened(words, width);
    const left = Math.max(0, Math.min(middle - widthOf(shown) / 2, width - widthOf(shown)));
    return { words: shown, left, right: left + widthOf(shown) };
  }

  // Neighbouring failures of one line that have the same reason.
  function runsOfFailures(line) {
    const runs = [];
    line.dots.forEach((dot, at) => {
      if (dot.y != null) return;
      const before = line.dots[at - 1];
      if (before && before.y == null && before.note === dot.note) runs.at(-1).push(dot);
      else runs.push([dot]);
    });
    return runs;
  }

  // A single line has no value at all where it fails, so a failure can have the plot's whole height.
  function hasFailureColumns(chart) {
    return chart.kind === "history" && !chart.small && chart.lines.length === 1;
  }

  // A run's name goes beside its crosses if there is room, and else above them.
  function shelveFailures(chart, frame) {
    const shelf = new Shelf();
    const runs = chart.lines.flatMap((line) => runsOfFailures(line).map((dots) => ({ line, dots })));
    if (hasFailureColumns(chart)) return { runs, rows: 0 };
    const namedAbove = [];
    for (const run of runs) {
      const [from, to] = [frame.x(run.dots[0].x) - 8, frame.x(run.dots.at(-1).x) + 8];
      const reason = run.dots[0].note || "failed";
      let words = chart.lines.length > 1 ? `${run.line.name}: ${reason}` : reason;
      if (chart.small && chart.marks?.some((mark) => mark.x === run.dots[0].x)) words = "";
      const left = [to, from - widthOf(words)].find((one) => one >= 0 && one + widthOf(words) <= frame.width);
      if (left === undefined) {
        run.row = shelf.put(from, to);
        run.name = centredAt((from + to) / 2, words, frame.width);
        namedAbove.push(run);
      } else {
        run.row = shelf.put(Math.min(from, left), Math.max(to, left + widthOf(words)));
        run.name = { words, left, right: left + widthOf(words), row: run.row, isBefore: left < to };
      }
    }
    for (const { name } of namedAbove) name.row = shelf.put(name.left, name.right);
    return { runs, rows: shelf.rows.length };
  }

  // A step whose name finds no room keeps its band, and its name in the tooltip.
  function shelveSteps(chart, frame) {
    const shelf = new Shelf();
    const steps = (chart.marks ?? []).map((mark) => {
      const earlier = dotsOf(chart).map((dot) => dot.x).filter((x) => x < mark.x);
      const before = chart.kind === "history" && earlier.length ? Math.max(...earlier) : mark.x;
      const start = mark.start ?? before;
      const name = centredAt((frame.x(start) + frame.x(mark.x)) / 2, mark.note, frame.width);
      if (shelf.rowFor(name.left, name.right) >= (chart.small ? 2 : MOST_STEP_ROWS)) return { mark, start };
      return { mark, start, name: { ...name, row: shelf.put(name.left, name.right) } };
    });
    return { steps, rows: shelf.rows.length };
  }

  function drawFailures({ line, dots, row, name }, frame) {
    const cross = (dot) => {
      const d = `M${frame.x(dot.x) - 3.5} ${frame.failureY(row) - 3.5}l7 7m0-7l-7 7`;
      return shape("path", { class: "gap-mark", d });
    };
    const [x, anchor] = name.isBefore ? [name.right, "end"] : [name.left, "start"];
    const label = name.words && text(name.words, x, frame.failureY(name.row) + 4, "gap-name", anchor);
    return shape("g", { class: frame.hasOneLine ? "failing" : colourOf(line) }, dots.map(cross), label);
  }

  // A name stands upright where its columns are too narrow for it.
  function drawFailureColumns(chart, frame) {
    const half = chart.ticks.length > 1 ? (frame.x(1) - frame.x(0)) / 2 : frame.width;
    const leftOf = (dot) => Math.max(frame.left, frame.x(dot.x) - half);
    const rightOf = (dot) => Math.min(frame.right, frame.x(dot.x) + half);
    const height = frame.bottom - frame.top;
    const column = (dot) => shape("rect", { class: "gap-mark", x: leftOf(dot), y: frame.top, width: rightOf(dot) - leftOf(dot), height });
    const shelf = new Shelf();
    return frame.runs.map(({ dots }) => {
      const [from, to] = [leftOf(dots[0]), rightOf(dots.at(-1))];
      const [x, y] = [(from + to) / 2, frame.top + height / 2];
      const words = shortened(dots[0].note || "failed", height);
      const name = text(words, x, y + 4, "gap-name", "middle");
      if (widthOf(words) > to - from) name.setAttribute("transform", `rotate(-90 ${x} ${y})`);
      return shape("g", { class: "gap-columns" }, dots.map(column), shelf.put(x - 2, x + 2) === 0 && name);
    });
  }

  // A band ends short of its two releases, so that it does not merge with its neighbour.
  function drawStep({ mark, start, name }, frame) {
    const [from, to] = [frame.x(start), frame.x(mark.x)];
    const width = Math.max(1.5, to - from - 3);
    const band = { x: (from + to - width) / 2, y: frame.shelfTop, width, height: frame.bottom - frame.shelfTop };
    return shape(
      "g",
      { class: `step-mark tone-${mark.tone ?? "neutral"}` },
      shape("rect", { ...band, class: from === to ? "step-rule" : "step-band" }),
      name && text(name.words, name.left, frame.shelfTop - 5 - ROW * name.row, "step-name"),
    );
  }

  // The names at the ends of the lines.

  function lineNames(chart, width) {
    if (chart.kind === "scatter" || chart.small || chart.lines.length < 2) return [];
    const room = Math.min(260, (width < 420 ? 0.38 : 0.32) * width);
    return chart.lines.flatMap((line) => {
      const end = line.dots.findLast((dot) => dot.y != null);
      if (!end) return [];
      const [name, aside] = [wrapped(line.name, room), wrapped(line.aside ?? "", room)];
      const rows = [...name, ...aside];
      return { line, end, name, aside, width: Math.max(0, ...rows.map(widthOf)), height: 14 * rows.length + 5 };
    });
  }

  // Names that would overlap form a block, which is centred on their lines' ends.
  function stackNames(names, frame) {
    const blocks = [];
    for (const name of [...names].sort((a, b) => b.end.y - a.end.y)) {
      let members = [name];
      for (;;) {
        const height = members.reduce((sum, one) => sum + one.height, 0);
        const middle = members.reduce((sum, one) => sum + frame.y(one.end.y), 0) / members.length;
        const top = Math.max(frame.top - 4, Math.min(middle - height / 2, frame.bottom + 4 - height));
        if (!blocks.length || blocks.at(-1).bottom <= top) {
          blocks.push({ members, top, bottom: top + height });
          break;
        }
        members = [...blocks.pop().members, ...members];
      }
    }
    for (let { members, top } of blocks) {
      for (const name of members) {
        name.top = top;
        top += name.height;
      }
    }
  }

  function drawName({ line, end, name, aside, top }, frame) {
    const [left, y] = [frame.right + 16, frame.y(end.y)];
    const row = (kind, first) => (words, at) => shape("tspan", { x: left, y: top + 13 + 14 * (first + at), class: kind }, `${words} `);
    return shape(
      "g",
      { class: colourOf(line) },
      shape("path", { class: "leader", d: `M${frame.x(end.x) + 6} ${y}H${frame.right}L${left - 4} ${top + 9}` }),
      shape("text", { class: "line-name" }, name.map(row("own", 0)), aside.map(row("aside", name.length))),
    );
  }

  // Each in the nearest place that no dot and no other name has.
  function drawDotNames(chart, frame) {
    const around = (dot) => ({ left: frame.x(dot.x) - 6, right: frame.x(dot.x) + 6, y: frame.y(dot.y) + 4 });
    const taken = numbersOf(chart).map(around);
    const isFree = ({ left, right, y }) =>
      left > frame.left && right < frame.width && y > frame.top && y < frame.bottom - 2 &&
      taken.every((other) => Math.abs(other.y - y) >= ROW || right <= other.left || other.right <= left);
    const shifts = [...Array(81).keys()].map((at) => (at % 2 ? -4 : 4) * Math.ceil(at / 2));
    const draw = (line, dot) => {
      const [x, y, words] = [frame.x(dot.x), frame.y(dot.y), dot.note || line.name];
      const sides = [x + 12, x - 12 - widthOf(words)];
      const places = shifts.flatMap((shift) => sides.map((left) => ({ left, right: left + widthOf(words), y: y + 4 + shift })));
      const place = places.find(isFree) ?? places[0];
      taken.push(place);
      const isLeft = place.left < x;
      const edge = isLeft ? place.right : place.left;
      return shape(
        "g",
        { class: colourOf(line) },
        shape("path", { class: "leader", d: `M${x} ${y}L${edge} ${place.y - 4}` }),
        text(words, edge, place.y, "line-name", isLeft ? "end" : "start"),
      );
    };
    return chart.lines.map((line) => line.dots.filter((dot) => dot.y != null).map((dot) => draw(line, dot)));
  }

  // A small chart has no vertical axis, so it gives its first and its last value.
  function drawEndValues(chart, frame) {
    const numbers = numbersOf(chart).sort((a, b) => a.x - b.x);
    const draw = (dot, anchor) => {
      const words = quantity(dot.y, chart.y.unit);
      const [from, to] = anchor === "start" ? [frame.x(dot.x) - 6, frame.x(dot.x) + widthOf(words)] : [frame.x(dot.x) - widthOf(words), frame.x(dot.x) + 6];
      const heights = numbers.filter((one) => from <= frame.x(one.x) && frame.x(one.x) <= to).map((one) => frame.y(one.y));
      const above = Math.min(...heights) - 7;
      const y = above > frame.top + 6 ? above : Math.min(Math.max(...heights) + 16, frame.bottom - 3);
      const x = anchor === "start" ? Math.min(from, frame.width - widthOf(words)) : Math.max(to, widthOf(words));
      return text(words, x, y, "end-value", anchor);
    };
    if (!numbers.length) return [];
    const isWide = frame.x(numbers.at(-1).x) - frame.x(numbers[0].x) > 100;
    return [isWide && draw(numbers[0], "start"), draw(numbers.at(-1), "end")];
  }

  // The plot.

  // Beside the vertical axis's name, or else under it. Null if the chart has no pale bars to explain.
  function spreadKeyRow(chart, frame) {
    if (chart.small || !numbersOf(chart).some((dot) => dot.low != null)) return null;
    const title = chart.y.label + (frame.vertical.isLog ? " (log scale)" : "");
    return widthOf(title + SPREAD_KEY) < frame.width ? 0 : 1;
  }

  function layOut(chart, width) {
    const vertical = verticalScale(chart);
    const names = lineNames(chart, width);
    const labelWidths = vertical.ticks.map((tick) => widthOf(quantity(tick, chart.y.unit)));
    const left = chart.small ? 0 : Math.max(12, ...labelWidths) + 8;
    const right = width - (names.length ? Math.max(...names.map((name) => name.width)) + 21 : 0);
    const horizontal = horizontalScale(chart, right - left);
    const frame = { width, left, right, vertical, horizontal, names, hasOneLine: chart.lines.length === 1 };
    frame.x = (value) => left + horizontal.share(value) * (right - left);

    const [failures, steps] = [shelveFailures(chart, frame), shelveSteps(chart, frame)];
    frame.runs = failures.runs;
    frame.steps = steps.steps;
    frame.keyRow = spreadKeyRow(chart, frame);
    frame.shelfTop = (chart.small ? 2 : 24) + ROW * (steps.rows + (frame.keyRow ?? 0));
    frame.top = frame.shelfTop + ROW * failures.rows + 6;
    frame.failureY = (row) => (hasFailureColumns(chart) ? (frame.top + frame.bottom) / 2 : frame.top - 12 - ROW * row);

    const namesHeight = names.reduce((sum, name) => sum + name.height, 0);
    const usual = chart.small ? Math.max(40, 102 - frame.top) : Math.min(290, Math.max(160, 0.45 * width));
    const roomy = Math.min(320, 1.6 * namesHeight); // so that each name can stay near its line
    frame.bottom = frame.top + Math.max(usual, roomy, namesHeight);
    frame.height = frame.bottom + (chart.small ? 18 : 24) + (chart.x?.label && !chart.small ? 18 : 0);
    frame.y = (value) => frame.bottom - vertical.share(value) * (frame.bottom - frame.top);
    stackNames(names, frame);
    return frame;
  }

  // In the order in which they get room for their names: those that a mark is about come first.
  function ticksByImportance(chart, frame) {
    const [newest, ...others] = [...frame.horizontal.ticks].reverse();
    if (chart.kind !== "history" || chart.small) return [newest, ...others].filter((tick) => tick != null);
    const ticks = [...frame.steps.map(({ mark }) => mark.x), newest, ...frame.steps.map(({ start }) => start), ...others];
    return [...new Set(ticks)].filter((tick) => tick in chart.ticks);
  }

  function drawAxes(chart, frame) {
    const title = (axis, scale) => {
      const ending = scale.isLog ? " (log scale)" : "";
      return shortened(axis.label, 1.1 * frame.width - widthOf(ending)) + ending; // it is not bold
    };
    const shelf = new Shelf();
    const below = (tick) => {
      const name = centredAt(frame.x(tick), tickName(chart, tick), frame.width);
      if (shelf.put(name.left + 2, name.right - 2) > 0) return null;
      const isMarked = !chart.small && frame.steps.some(({ mark }) => mark.x === tick);
      return [
        shape("path", { class: "baseline", d: `M${frame.x(tick)} ${frame.bottom}v4` }),
        text(name.words, (name.left + name.right) / 2, frame.bottom + (chart.small ? 15 : 18), isMarked ? "tick marked" : "tick", "middle"),
      ];
    };
    const beside = (tick) => [
      shape("path", { class: "gridline", d: `M${frame.left} ${frame.y(tick)}H${frame.right}` }),
      text(quantity(tick, chart.y.unit), frame.left - 7, frame.y(tick) + 4, "tick", "end"),
    ];
    const baseline = shape("path", { class: "baseline", d: `M${frame.left} ${frame.bottom}H${frame.right}` });
    const drawn = [baseline, ticksByImportance(chart, frame).map(below)];
    if (chart.small) {
      return [drawn, frame.vertical.isLog && text("log scale", frame.width / 2, frame.bottom + 15, "tick", "middle")];
    }
    const middle = (frame.left + frame.right) / 2;
    return [
      frame.vertical.ticks.map(beside),
      drawn,
      text(title(chart.y, frame.vertical), 0, 12, "axis-name"),
      frame.keyRow === 0 && text(SPREAD_KEY, frame.width, 12, "key", "end"),
      frame.keyRow === 1 && text(SPREAD_KEY, 0, 12 + ROW, "key"),
      chart.x?.label && text(title(chart.x, frame.horizontal), middle, frame.height - 4, "axis-name", "middle"),
    ];
  }

  // A failure breaks the line, and so does a dot that stands apart.
  function pathThrough(dots, frame) {
    const step = (dot, at) => `${dot.apart || dots[at - 1]?.y == null ? "M" : "L"}${frame.x(dot.x)} ${frame.y(dot.y)}`;
    return dots.map((dot, at) => (dot.y == null ? "" : step(dot, at))).join("");
  }

  function drawLine(chart, line, frame) {
    const isAlone = (at) => line.dots[at].apart || (line.dots[at - 1]?.y == null && line.dots[at + 1]?.y == null);
    const isCrowded = frame.right - frame.left < 12 * line.dots.length;
    const radius = { history: chart.small || isCrowded ? 2 : 3, curve: 3.5, scatter: 5 }[chart.kind];
    const draw = (dot, at) => {
      if (dot.y == null || (line.dots.length > MOST_DOTS_SHOWN && !isAlone(at))) return null;
      const x = frame.x(dot.x);
      const hasInterval = dot.low != null && dot.high != null;
      return [
        hasInterval && shape("path", { class: "interval", d: `M${x} ${frame.y(dot.low)}V${frame.y(dot.high)}` }),
        shape("circle", { class: "dot", cx: x, cy: frame.y(dot.y), r: radius }),
      ];
    };
    const emphasis = ({ mark, start }) => {
      const dots = line.dots.filter((dot) => start <= dot.x && dot.x <= mark.x);
      return shape("path", { class: `stroke stepping tone-${mark.tone ?? "neutral"}`, d: pathThrough(dots, frame) });
    };
    return shape(
      "g",
      { class: `series ${colourOf(line)}` },
      chart.kind !== "scatter" && shape("path", { class: line.dashed ? "stroke dashed" : "stroke", d: pathThrough(line.dots, frame) }),
      frame.hasOneLine && frame.steps.map(emphasis),
      line.dots.map(draw),
    );
  }

  function drawPlot(chart, frame) {
    const label = chart.label || chart.caption || chart.y.label;
    const access = chart.small
      ? { role: "img", "aria-label": label }
      : { role: "application", tabindex: 0, "aria-label": `${label}. The arrow keys read its values.` };
    return shape(
      "svg",
      { width: frame.width, height: frame.height, ...access },
      frame.steps.map((step) => drawStep(step, frame)),
      drawAxes(chart, frame),
      frame.names.map((name) => drawName(name, frame)),
      chart.kind === "scatter" && drawDotNames(chart, frame),
      chart.lines.map((line) => drawLine(chart, line, frame)),
      hasFailureColumns(chart) ? drawFailureColumns(chart, frame) : frame.runs.map((run) => drawFailures(run, frame)),
      chart.small && drawEndValues(chart, frame),
    );
  }

  // The tooltip. It gives all the lines' values at one place along x.

  // The dots and the failures with their places on the screen, in columns from left to right.
  function columnsOf(chart, frame) {
    const spots = chart.lines.flatMap((line) =>
      line.dots.map((dot) => {
        const run = frame.runs.find(({ dots }) => dots.includes(dot));
        return { line, dot, x: frame.x(dot.x), y: run ? frame.failureY(run.row) : frame.y(dot.y) };
      }),
    );
    const columns = new Map();
    for (const spot of spots.sort((a, b) => a.x - b.x || a.y - b.y)) {
      columns.set(spot.x, [...(columns.get(spot.x) ?? []), spot]);
    }
    return [...columns.values()];
  }

  function tipContent(chart, column, chosen) {
    const { x } = chosen.dot;
    const place = chart.kind === "history" ? `${chart.tick_prefix ?? ""}${chart.ticks[x]}` : `${chart.x.label}: ${tickName(chart, x)}`;
    const row = (spot) => {
      const { y, low, high, note, link } = spot.dot;
      const value = y == null ? note || "failed" : quantity(y, chart.y.unit);
      const range = low != null && high != null && `${quantity(low, chart.y.unit)} to ${quantity(high, chart.y.unit)}`;
      const details = [range, y != null && note].filter(Boolean).join("; ");
      return element(
        "div",
        { class: `tip-row ${colourOf(spot.line)}${spot === chosen ? " chosen" : ""}` },
        element("span", {}, spot.line.name || chart.y.label, " "),
        link ? element("a", { href: link, tabindex: -1 }, value) : element("b", {}, value),
        spot === chosen && details && element("small", {}, details),
      );
    };
    const steps = (chart.marks ?? []).filter((mark) => mark.x === x);
    return [
      element("strong", {}, place),
      chart.tick_notes?.[x] && element("small", {}, chart.tick_notes[x]),
      column.map(row),
      steps.map((mark) => element("div", { class: `tone-${mark.tone ?? "neutral"}` }, mark.note)),
    ];
  }

  function addTooltip(holder, picture, chart, frame) {
    const columns = columnsOf(chart, frame);
    if (!columns.length) return;
    const tip = element("div", { class: "tip", role: "status", hidden: "" });
    const ring = shape("circle", { class: "ring", r: 7, visibility: "hidden" });
    picture.append(ring);
    holder.append(tip);
    let chosen = null;
    const columnOf = (spot) => columns.find((column) => column.includes(spot));

    function choose(spot) {
      chosen = spot;
      tip.hidden = !spot;
      ring.setAttribute("visibility", spot ? "visible" : "hidden");
      picture.classList.toggle("linked", Boolean(spot?.dot.link));
      if (!spot) return;
      filled(ring, { cx: spot.x, cy: spot.y }, []);
      tip.replaceChildren();
      filled(tip, {}, tipContent(chart, columnOf(spot), spot));
      // Beside the dot if there is room, and else above or below it, so that it never hides it.
      const [width, height] = [tip.offsetWidth, tip.offsetHeight];
      const beside = [spot.x + 14, spot.x - 14 - width].find((left) => left >= 0 && left + width <= frame.width);
      let top = Math.max(0, Math.min(spot.y - height / 2, frame.height - height));
      if (beside === undefined) top = spot.y - 14 >= height ? spot.y - 14 - height : spot.y + 14;
      tip.style.left = `${beside ?? Math.max(0, (frame.width - width) / 2)}px`;
      tip.style.top = `${top}px`;
    }

    function nearestTo(event) {
      const box = picture.getBoundingClientRect();
      const [x, y] = [event.clientX - box.left, event.clientY - box.top];
      const weightOfX = chart.kind === "scatter" ? 1 : 1000;
      const distance = (spot) => Math.hypot(weightOfX * (spot.x - x), spot.y - y);
      return columns.flat().reduce((best, spot) => (distance(spot) < distance(best) ? spot : best));
    }

    function afterKey(key) {
      const column = columnOf(chosen);
      const inColumn = (other) => other && (other.find((spot) => spot.line === chosen.line) ?? other[0]);
      const moves = {
        ArrowLeft: inColumn(columns[columns.indexOf(column) - 1]) ?? chosen,
        ArrowRight: inColumn(columns[columns.indexOf(column) + 1]) ?? chosen,
        ArrowUp: column[column.indexOf(chosen) - 1] ?? chosen,
        ArrowDown: column[column.indexOf(chosen) + 1] ?? chosen,
        Home: inColumn(columns[0]),
        End: inColumn(columns.at(-1)),
      };
      return moves[key];
    }

    // A finger chooses a dot, and then taps the link in the tooltip. A mouse's click follows it.
    let isMouse = false;
    const point = (event) => {
      isMouse = event.pointerType === "mouse";
      tip.classList.toggle("touched", !isMouse);
      choose(nearestTo(event));
    };
    const follow = () => chosen?.dot.link && location.assign(chosen.dot.link);
    picture.addEventListener("pointerdown", point);
    picture.addEventListener("pointermove", point);
    picture.addEventListener("pointerleave", () => isMouse && choose(null));
    picture.addEventListener("pointercancel", () => choose(null));
    picture.addEventListener("click", () => isMouse && follow());
    picture.addEventListener("focus", () => chosen || choose(columns.at(-1)[0]));
    picture.addEventListener("blur", () => choose(null));
    tip.addEventListener("mousedown", (event) => event.preventDefault()); // the plot keeps the focus
    picture.addEventListener("keydown", (event) => {
      if (event.key === "Enter") return follow();
      if (event.key === "Escape") return choose(null);
      if (!/^(Arrow|Home$|End$)/.test(event.key) || event.altKey || event.metaKey) return;
      event.preventDefault();
      choose(chosen ? afterKey(event.key) : columns.at(-1)[0]);
    });
  }

  function draw(container, chart) {
    const holder = element("div", { class: chart.small ? "plot small" : "plot" });
    container.append(holder);
    let drawnAt = 0;
    const redraw = () => {
      if (!holder.clientWidth || holder.clientWidth === drawnAt) return;
      drawnAt = holder.clientWidth;
      const frame = layOut(chart, drawnAt);
      const picture = drawPlot(chart, frame);
      holder.replaceChildren(picture);
      if (!chart.small) addTooltip(holder, picture, chart, frame);
    };
    redraw();
    new ResizeObserver(() => requestAnimationFrame(redraw)).observe(holder);
    return container;
  }

  function start() {
    for (const data of document.querySelectorAll("figure.chart > script")) {
      draw(data.parentElement, JSON.parse(data.textContent));
    }
  }

  if (document.readyState === "loading") addEventListener("DOMContentLoaded", start);
  else start();
  return { draw, quantity };
})();
