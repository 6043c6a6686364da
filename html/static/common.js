// Building elements and showing numbers. Text only ever becomes text nodes.
"use strict";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function table(headers, rows, kind) {
  const line = ([first, ...rest]) =>
    html("tr", {}, html("th", {}, first), rest.map((cell, at) => html("td", { "data-head": headers[at + 1] }, cell)));
  const head = html("thead", {}, html("tr", {}, headers.map((text) => html("th", {}, text))));
  const body = html("tbody", {}, rows.map(line));
  return html("div", { class: "scroll", tabindex: 0 }, html("table", { class: kind }, head, body));
}

function chooser(label, options, chosen, choose) {
  const items = options.map(([value, text]) =>
    html("option", { value, selected: value === chosen && "" }, text),
  );
  const select = html("select", { name: label, change: () => choose(select.value) }, items);
  return html("label", {}, label, select);
}

const SCALES = new Map([
  ["seconds", [[1, " s"], [1e-3, " ms"], [1e-6, " µs"], [1e-9, " ns"]]],
  ["bytes", [[1e9, " GB"], [1e6, " MB"], [1e3, " kB"], [1, " B"]]],
]);

function quantity(value, unit) {
  const rounded = Number(value.toPrecision(3));
  const scales = SCALES.get(unit) ?? [[1e6, "M"], [1e3, "k"], [1, ""]];
  if (!SCALES.has(unit) && rounded && Math.abs(rounded) < 0.01) return rounded.toExponential();
  const [scale, suffix] = scales.find(([least]) => rounded >= least) ?? scales.at(-1);
  return `${Number((rounded / scale).toPrecision(3))}${suffix}`;
}

function times(ratio) {
  const size = Math.max(ratio, 1 / ratio);
  const text = size < 1.5 ? size.toFixed(2) : Number(size.toPrecision(2)).toLocaleString("en");
  return `${ratio < 1 ? "▼" : "▲"} ${text}×`;
}

function pointLabel(name) {
  return name.includes("-") ? name.slice(name.lastIndexOf("-") + 1) : name.slice(0, 8);
}

const DATA = new Map();

// Each file of data/ calls this.
function loaded(file, data) {
  DATA.set(file, data);
}

// A file's data. If it is not here yet, there is none for now, and the page is shown again with it.
function dataOf(file) {
  if (!DATA.has(file)) {
    DATA.set(file, null);
    document.head.append(html("script", { src: file, load: () => dispatchEvent(new Event("hashchange")) }));
  }
  return DATA.get(file);
}

// The fragment holds the whole state of a page, so that its address can be shared.
function route(show) {
  let focused;
  const update = () => {
    const view = document.getElementById("view");
    focused = document.activeElement.name ?? (view.hasChildNodes() ? undefined : focused);
    view.replaceChildren();
    fill(view, {}, show(new URLSearchParams(location.hash.slice(1))));
    [...view.querySelectorAll("select")].find((select) => select.name === focused)?.focus();
  };
  addEventListener("hashchange", update);
  update();
}

function fragment(state) {
  return `#${new URLSearchParams(state)}`;
}
