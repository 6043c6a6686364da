// What explorer.py's edits to asv's scripts call.
"use strict";

const RELEASE = "[a-z][a-z0-9-]*?-\\d+\\.[\\w.+]*";
const TWO_POINTS = new RegExp(`^(${RELEASE}|[0-9a-f]+)-(${RELEASE}|[0-9a-f]+)$`);

function asText(value) {
  return String(value).replace(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

function pointName(index, revision) {
  const isRelease = (tag) => new RegExp(`^${RELEASE}$`).test(tag) && index.tags[tag] == revision;
  return (
    Object.keys(index.tags).find(isRelease) ??
    index.revision_to_hash[revision].slice(0, index.hash_length)
  );
}

function isPoint(index, revision, name) {
  return index.tags[name] == revision || index.revision_to_hash[revision].startsWith(name);
}
