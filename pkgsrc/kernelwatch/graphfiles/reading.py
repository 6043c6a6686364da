"""Telling a file's format from its content, and what applies to every format."""

from __future__ import annotations

import dataclasses
import re
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import arrays, edge_lists, matrix_market, text, torch_files, unpacking
from kernelwatch.graphfiles.graph import Graph, require_size
from kernelwatch.graphfiles.options import Options

_FOR_EVERY_FORMAT = ("undirected", "unweighted", "keep_ids")
_DAMAGE = (EOFError, RuntimeError, ValueError, struct.error, zipfile.BadZipFile, zlib.error)
_OTHER_FORMATS = {
    rb"\x80[\x02-\x05]": "a pickle, or a file of torch before 1.6, and is never loaded. Save the"
    " edge index with torch.save or numpy.save",
    rb"\x1f\x8b": "gzipped twice. Unpack it once",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, but not by gzip. Unpack it",
    rb"(?s).{257}ustar": "a tar archive. Unpack it, and name the graph's own file",
    rb"PAR1|\x89HDF|MATLAB 5|\xd0\xcf\x11\xe0": "in a binary format that is not read. Export an"
    " edge list",
}


def read(path: Path, options: Options = Options()) -> Graph:  # noqa: B008
    try:
        graph = _parse(path, options)
        if not len(graph.rows):
            raise UserError("it holds no edges")
        if options.unweighted and graph.values is not None:
            graph.values = None
            graph.notes.append("its values are ignored, as asked")
        if graph.values is not None and not (finite := np.isfinite(graph.values)).all():
            at = int(finite.argmin())
            raise UserError(
                f"entry {at + 1:,} has the value {graph.values[at]}. --unweighted ignores values"
            )
        return _mirrored(graph) if options.undirected else graph
    except UserError as error:
        raise UserError(f"{path}: {error}.") from None
    except MemoryError:
        raise UserError(f"{path}: there is not enough memory to read it.") from None
    except _DAMAGE as error:
        raise UserError(f"{path}: the archive is damaged or cut short ({error}).") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from None


def _parse(path: Path, options: Options) -> Graph:
    data, gzipped = unpacking.content(path)
    for magic, what in _OTHER_FORMATS.items():
        if re.match(magic, data):
            raise UserError(f"it is {what}")
    notes = ["gzipped"] * gzipped
    if data.startswith(arrays.MAGIC):
        graph = arrays.from_npy(data)
    elif data.startswith(b"PK\x03\x04"):
        archive = unpacking.open_zip(data, path.stat().st_size or len(data))
        graph = (torch_files if torch_files.is_one(archive) else arrays).from_archive(archive)
    else:
        data = text.as_utf8(data, notes)
        if not matrix_market.is_one(data):
            if ".mtx" in path.suffixes and options.header is None:
                raise UserError(
                    "it lacks the %%MatrixMarket line, which says whether it is symmetric. Add"
                    " that, or read it as an edge list with --header"
                )
            return edge_lists.parse(data, options, notes)
        graph = matrix_market.parse(data)
    for name, value in vars(options).items():
        if name not in _FOR_EVERY_FORMAT and value != getattr(Options, name):
            raise UserError(f"--{name.replace('_', '-')} is for edge lists, not {graph.format}")
    return dataclasses.replace(graph, notes=notes + graph.notes)


def _mirrored(graph: Graph) -> Graph:
    if graph.shape[0] != graph.shape[1]:
        raise UserError(
            "--undirected needs a square matrix, and it is {} × {}".format(*graph.shape)
        )
    keys, reverse = np.sort(graph.keys()), graph.cols * graph.shape[1] + graph.rows
    lacking = keys[np.searchsorted(keys, reverse).clip(max=len(keys) - 1)] != reverse
    require_size(len(keys) + int(lacking.sum()))
    values = graph.values
    return dataclasses.replace(
        graph,
        rows=np.concatenate([graph.rows, graph.cols[lacking]]),
        cols=np.concatenate([graph.cols, graph.rows[lacking]]),
        values=None if values is None else np.concatenate([values, values[lacking]]),
        notes=[*graph.notes, f"{lacking.sum():,} edges had no reverse, and were mirrored"],
    )
