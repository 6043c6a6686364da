// What every page's script uses: building elements, loading data, and keeping the reader's place.
// Text only ever becomes text nodes.
"use strict";

// Elements and words.

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}

function html(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

// A number stays on one line with its unit.
function unbroken(text) {
  const pieces = text.split(/(\d[\d.,]* (?:[kMG]?B|[mµn]?s)\b)/);
  return pieces.map((piece, at) => (at % 2 ? html("span", { class: "unbroken" }, piece) : piece));
}

// A sentence of the data is a list, in which every second part is code.
function marked(parts) {
  return parts.map((part, at) => (at % 2 ? html("code", {}, part) : unbroken(part)));
}

function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function listed(items) {
  return new Intl.ListFormat("en-GB").format(items);
}

// Lists by their key, in the order in which the keys first occur.
function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

function table(headers, rows) {
  const line = ([first, ...rest]) =>
    html("tr", {}, html("th", {}, first), rest.map((cell, at) => html("td", { "data-head": headers[at + 1] }, cell)));
  const head = html("thead", {}, html("tr", {}, headers.map((text) => html("th", {}, text))));
  return html("div", { class: "scroll" }, html("table", { class: "prose" }, head, html("tbody", {}, rows.map(line))));
}

// `options` are pairs of a value and its text.
function chooser(name, label, options, chosen, choose) {
  const items = options.map(([value, text]) => html("option", { value, selected: value === chosen }, text));
  const select = html("select", { name, change: () => choose(select.value) }, items);
  return html("label", {}, label, select);
}

// A radio button or a checkbox that looks like a button.
function chip(type, name, value, text, checked, change) {
  return html("label", { class: "chip" }, html("input", { type, name, value, checked, change }), html("span", {}, text));
}

function notice(...children) {
  return html("p", { class: "notice" }, children);
}

// Searching.

// The items whose `words` hold every word of the query. Those that have more of them in their
// `title`, as whole words, come first, and otherwise the order stays.
function matching(items, query) {
  const wanted = query.toLowerCase().split(/[\s`]+/).filter(Boolean);
  const names = wanted.map((word) => word.replace(/\(.*/, "").split(".").at(-1));
  const relevance = ({ title }) => {
    const own = title.toLowerCase().split(/\W+/);
    return names.filter((name) => own.includes(name)).length;
  };
  return items
    .filter(({ words }) => wanted.every((word) => words.includes(word)))
    .map((item) => [item, relevance(item)])
    .sort(([, one], [, other]) => other - one)
    .map(([item]) => item);
}

// Data. A page that is opened from disk may not fetch, so each file is a script that calls `loaded`.

const ARRIVED = new Map();
const ASKED_FOR = new Map();

class MissingData extends Error {}

function loaded(name, data) {
  ARRIVED.set(name, data);
}

function load(name) {
  const ask = (resolve, reject) => {
    const src = `data/${name}.js`;
    const settle = () => {
      if (ARRIVED.has(name)) return resolve(ARRIVED.get(name));
      ASKED_FOR.delete(name);
      reject(new MissingData(src));
    };
    document.head.append(html("script", { src, load: settle, error: settle }));
  };
  if (!ASKED_FOR.has(name)) ASKED_FOR.set(name, new Promise(ask));
  return ASKED_FOR.get(name);
}

// What `make` gives, or else a notice that names the file that it lacked.
async function orNotice(make) {
  try {
    return await make();
  } catch (error) {
    if (!(error instanceof MissingData)) throw error;
    const advice = " could not be loaded, so this part of the page is missing. Reload the page, or publish the site again.";
    return html("p", { class: "notice", role: "alert" }, "The file ", html("code", {}, error.message), advice);
  }
}

// The address holds what the reader has chosen, so that it can be shared.

function asked() {
  return new URLSearchParams(location.hash.slice(1));
}

function fragment(choices) {
  return `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
}

// For a search, of which Back should not undo each letter.
function rewriteAddress(choices) {
  history.replaceState(history.state, "", fragment(choices));
}

// Fills the element #view with what `show` gives for the address, now and whenever that changes.
// It returns the function by which a control of the page goes to other choices.
function route(show) {
  const view = document.getElementById("view");
  let newest = 0;
  async function update() {
    const turn = ++newest;
    view.setAttribute("aria-busy", true);
    const content = await orNotice(() => show(asked()));
    if (turn !== newest) return;
    const { name, value, type } = document.activeElement;
    fill(view, content);
    const isIt = (control) => control.name === name && (type === "select-one" || control.value === value);
    [...view.querySelectorAll("[name]")].find(isIt)?.focus({ preventScroll: true });
    view.setAttribute("aria-busy", false);
  }
  addEventListener("hashchange", () => update().then(() => restorePlace() || goToTarget()));
  update().then(() => restorePlace() || (location.hash && goToTarget()));
  return (choices) => {
    history.pushState(null, "", fragment(choices));
    update();
  };
}

// The view's height was not known when the browser went there.
function goToTarget() {
  (document.querySelector(":target") ?? document.body).scrollIntoView();
}

// The browser's history holds the reader's place, so that Back returns to it.

function keep(changes) {
  history.replaceState({ ...history.state, ...changes }, "");
}

function foldsByKey() {
  return [...document.querySelectorAll("main details")].map((fold, at) => [fold.dataset.key ?? at, fold]);
}

function keepPlace() {
  const open = foldsByKey().filter(([, fold]) => fold.open).map(([key]) => key);
  keep({ place: { open, scroll: scrollY } });
}

// False if the reader has not been here before.
function restorePlace() {
  const place = history.state?.place;
  if (!place) return false;
  for (const [key, fold] of foldsByKey()) fold.open = place.open.includes(key);
  scrollTo(0, place.scroll);
  return true;
}

addEventListener("click", keepPlace, true);
addEventListener("DOMContentLoaded", restorePlace);
addEventListener("submit", (event) => event.preventDefault());
