"""Formats that are not read, each refused by its name."""

from __future__ import annotations

import itertools
import pickletools
import re

from kernelwatch.errors import UserError

_EXPORT = "which is not read. Export an edge list"
_BINARY = {
    rb"\x1f\x8b": "gzipped twice. Unpack it once",
    rb"BZh\d1AY": "compressed by bzip2. Unpack it",
    rb"\xfd7zXZ": "compressed by xz. Unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed by zstd. Unpack it",
    rb"7z\xbc\xaf": "a 7-Zip archive. Unpack it",
    rb"(?s).{257}ustar": "a tar archive. Unpack it, and name the graph's own file",
    rb"MATLAB 7\.3": "a MATLAB 7.3 file, which is HDF5 and not read. Save it with -v7",
    rb"\x89HDF": f"an HDF5 file, {_EXPORT}",
    rb"ARROW1|FEA1": f"an Arrow or Feather file, {_EXPORT}",
    rb"\xd0\xcf\x11\xe0": f"an Excel 97 workbook, {_EXPORT}",
    rb"SQLite format 3": f"an SQLite database, {_EXPORT}",
    rb"\x3f\xa1\xb4\x96\xf0\x4f\x2e\xdd": f"a file of dgl.save_graphs, {_EXPORT}",
    rb'(?s).{8}\{"[^\n]*"data_offsets"': f"a safetensors file, {_EXPORT}",
}
_COMMENTS = rb"(?:\s*+(?:[#%]|//|c\b).*\n)*+\s*"
_TEXT = {
    rb"version https://git-lfs": "a Git LFS pointer, and not the file itself. Run `git lfs pull`",
    rb"(?s)\s*(<.*)?<graphml": f"GraphML, {_EXPORT}",
    rb"(?s)\s*(<.*)?<gexf": f"GEXF, {_EXPORT}",
    rb"(?i)\s*<(!doctype html|html)": "an HTML page. Download the raw file",
    rb"\s*<\?xml": f"XML, {_EXPORT}",
    rb'\s*(\{\s*"|\[\s*\{)': f"JSON, {_EXPORT}",
    _COMMENTS + rb"(?:(?:Creator|Version) .*\s+)*graph\s*\[": f"GML, {_EXPORT}",
    _COMMENTS + rb'(strict\s+)?(di)?graph\b[\w "]*\s*\{': f"Graphviz DOT, {_EXPORT}",
    rb"(?i)" + _COMMENTS + rb"\*(network|vertices)\b": f"a Pajek file, {_EXPORT}",
    rb"(?s)(.*?\n)??[^\s,]+[ ,\t]\d+\n[^\s,]+[ ,\t]\{": "a multi-line adjacency list of networkx,"
    " which is not read. Save the graph with write_edgelist",
    rb"nodedef>": f"a GDF file, {_EXPORT}",
    rb">>(graph|sparse)6<<": f"graph6 or sparse6, {_EXPORT}",
    rb"(?i)(.*\n){2}[rcpi][suhzr][ae] +\d+ +\d+ +\d+.*\n *\(\d*i": "in the Harwell-Boeing or"
    " Rutherford-Boeing format, which is not read. Fetch it as Matrix Market",
    rb"(?s).*\x00": "neither text nor a format that is read",
}
_DIMACS = _COMMENTS + rb"p +(edge|col|sp|max|min) +\d+ +\d+"
_HEAD = 2**14


def refuse_binary(data: bytes) -> None:
    _refuse(_BINARY, data)
    if re.match(rb"\x80[\x02-\x05]", data) or (data.endswith(b".") and _is_old_pickle(data)):
        raise UserError(
            "it is a pickle, or a file of torch before 1.6, and is never loaded. Save the edge"
            " index with torch.save or numpy.save"
        )


def _is_old_pickle(data: bytes) -> bool:
    """Its first two protocols have no signature. Disassembling one runs nothing of it."""
    try:
        *_, (_, _, end) = itertools.islice(pickletools.genops(data), _HEAD)
    except ValueError:
        return False
    return (end or 0) >= min(len(data), _HEAD) - 1


def refuse_text(data: bytes, *, has_columns: bool) -> None:
    _refuse(_TEXT, data)
    if re.match(_DIMACS, data[:_HEAD]) and not has_columns:
        raise UserError(f"it is in the DIMACS format, {_EXPORT}")
    # Its first line has the numbers of nodes and edges, and then each node lists its neighbours.
    head = re.match(rb"(?:%.*\n)*+ *(\d{1,12}) +(\d{1,12})( +[01]{1,3}( +\d+)?)? *\n", data[:_HEAD])
    if head and 0 <= data.count(b"\n", head.end()) - int(head[1]) + 1 <= 2:
        lengths = [len(line.split()) for line in data[head.end() :].split(b"\n")[: int(head[1])]]
        if len(set(lengths)) > 1 and (head[3] or sum(lengths) == 2 * int(head[2])):
            raise UserError(f"it is a METIS graph, {_EXPORT}")


def _refuse(formats: dict[bytes, str], data: bytes) -> None:
    for start, what in formats.items():
        if re.match(start, data[:_HEAD]):
            raise UserError(f"it is {what}")
