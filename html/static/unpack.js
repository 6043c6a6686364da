// The reverse of packing.py. Equal lists may come back as one, so nothing may change them.
"use strict";

function unpack(shared, node) {
  if (typeof node === "string") return shared[node];
  if (node === null || typeof node !== "object") return node;
  if (Array.isArray(node)) return node.map((item) => unpack(shared, item));
  const [[keys, values]] = Object.entries(node);
  return Object.fromEntries(shared[keys].map((key, at) => [key, unpack(shared, values[at])]));
}
