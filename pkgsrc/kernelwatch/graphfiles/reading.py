"""Telling a file's format from its content, and what applies to every format."""

from __future__ import annotations

import csv
import dataclasses
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from kernelwatch.errors import UserError
from kernelwatch.graphfiles import edge_lists, foreign, matrix_market, text, unpacking
from kernelwatch.graphfiles.binary import arrays, matlab, torch_files
from kernelwatch.graphfiles.graph import FileGraph, require_size
from kernelwatch.graphfiles.options import Options

_FOR_EVERY_FORMAT = ("undirected", "unweighted", "keep_ids", "bipartite", "relation")
_DAMAGE = (EOFError, RuntimeError, ValueError, struct.error, zipfile.BadZipFile, zlib.error)


def read(path: Path, options: Options = Options()) -> FileGraph:  # noqa: B008
    try:
        graph = _parse(path, options)
        if options.relation and not graph.format.endswith(".pt"):
            raise UserError(f"--relation is for PyG's HeteroData, not {graph.format}")
        if not len(graph.rows):
            raise UserError("it holds no edges")
        if options.unweighted and graph.values is not None:
            graph.values = None
            graph.notes.append("its values are ignored, as asked")
        if graph.values is not None and not np.isfinite(graph.values).all():
            at = int(np.isfinite(graph.values).argmin())
            raise UserError(
                f"entry {at + 1:,} has the value {graph.values[at]}. --unweighted ignores values"
            )
        return _mirrored(graph) if options.undirected or graph.is_one_triangle else graph
    except UserError as error:
        raise UserError(f"{path}: {error}.") from None
    except csv.Error as error:
        raise UserError(f"{path}: it cannot be split into fields ({error}).") from None
    except MemoryError:
        raise UserError(f"{path}: there is not enough memory to read it.") from None
    except _DAMAGE as error:
        raise UserError(f"{path}: the archive is damaged or cut short ({error}).") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from None


def _parse(path: Path, options: Options) -> FileGraph:
    data, gzipped = unpacking.content(path)
    foreign.refuse_binary(data)
    notes = ["gzipped"] if gzipped else []
    if data.startswith(b"PAR1"):
        return edge_lists.from_parquet(data, options, notes)
    if data.startswith(arrays.MAGIC):
        graph = arrays.from_npy(data, options)
    elif data.startswith(matlab.MAGIC):
        graph = matlab.parse(data)
    elif data.startswith(b"PK\x03\x04"):
        archive = unpacking.open_zip(data, path.stat().st_size or len(data))
        reader = torch_files if torch_files.is_one(archive) else arrays
        graph = reader.from_archive(archive, options)
    else:
        data = text.as_utf8(data)
        if not matrix_market.is_one(data):
            foreign.refuse_text(data, has_columns=bool(options.columns))
            return edge_lists.from_text(data, options, notes, is_mtx=".mtx" in path.suffixes)
        graph = matrix_market.parse(data)
    for name, value in vars(options).items():
        if name not in _FOR_EVERY_FORMAT and value != getattr(Options, name):
            raise UserError(f"--{name.replace('_', '-')} is for edge lists, not {graph.format}")
    return dataclasses.replace(graph, notes=notes + graph.notes)


def _mirrored(graph: FileGraph) -> FileGraph:
    if graph.shape[0] != graph.shape[1] or graph.is_bipartite:
        shape = "{} × {}".format(*graph.shape)
        raise UserError(f"--undirected needs one set of nodes, and its {shape} are two")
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
