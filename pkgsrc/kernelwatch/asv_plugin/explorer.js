// What explorer.py's edits to asv's scripts call.
"use strict";

const TWO_POINTS = /^((?:torch-)?[\w.+]+)(?<!^torch)-((?:torch-)?[\w.+]+)$/;

function asText(value) {
  return String(value).replace(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

function pointName(index, revision) {
  const isRelease = (tag) => /^torch-\d[\w.+]*$/.test(tag) && index.tags[tag] == revision;
  return (
    Object.keys(index.tags).find(isRelease) ??
    index.revision_to_hash[revision].slice(0, index.hash_length)
  );
}

function isPoint(index, revision, name) {
  return index.tags[name] == revision || index.revision_to_hash[revision].startsWith(name);
}
