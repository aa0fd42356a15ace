"""The one HDF5 file, on the rank that reads or writes it."""

from __future__ import annotations

import json
import os
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.files.contents import FORMAT, VERSION, Entry, dtype_named, version_for, walk
from latred.files.draft import Draft
from latred.files.slabs import Box, shape_of

_LIBVER = ("v108", "v108")  # the first whose metadata has checksums


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise ImportError(
            "save and load need h5py. Install latred's extra, latred[hdf5]."
        ) from None
    return h5py


def _in_file(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """h5py's own names for the parts of a complex number depend on its settings."""
    return (
        np.dtype([("r", part := np.zeros((), dtype).real.dtype), ("i", part)])
        if dtype.kind == "c"
        else dtype
    )


def _selection(dataset: Any, box: Box, values: NDArray[Any]) -> tuple[Any, ...]:
    """The arguments that move a box's bytes as they are, with no conversion of types."""
    spaces, theirs = _h5py().h5s, dataset.id.get_space()
    if dataset.shape:
        starts = (*(axis.start for axis in box), *(0,) * (values.ndim - len(box)))
        theirs.select_hyperslab(starts, values.shape)
    ours = spaces.create_simple(values.shape) if values.shape else spaces.create(spaces.SCALAR)
    return ours, theirs, values, dataset.id.get_type()


def _is_like(dataset: Any, shape: list[int], dtype: np.dtype[Any]) -> bool:
    """The table of contents has the type. The checksum shows that these are its bytes."""
    return [
        *getattr(dataset, "shape", [None])
    ] == shape and dataset.id.get_type().get_size() == dtype.itemsize


class _Checksum:
    """A CRC-32 takes as long as all the rest, so it runs beside that, a slab behind."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._slabs: deque[Future[None]] = deque()
        self._crc32 = 0

    def add(self, values: NDArray[Any]) -> None:
        if len(self._slabs) > 2:
            self._slabs.popleft().result()
        self._slabs.append(self._pool.submit(self._update, values.reshape(-1).view(np.uint8)))

    def _update(self, data: NDArray[np.uint8]) -> None:
        self._crc32 = zlib.crc32(data.data, self._crc32)

    def result(self) -> int:
        self._pool.shutdown()
        return self._crc32


class Writer:
    """A dataset's slabs must come in order."""

    def __init__(self, path: str | os.PathLike[str], contents: Entry) -> None:
        h5py, self._contents = _h5py(), contents
        self._datasets: dict[str, dict[str, Any]] = {}
        self._draft = Draft(path)
        self._file = h5py.File(self._draft, "w", libver=_LIBVER)
        for entry in walk(contents):
            if "items" in entry:
                self._file.require_group(entry["path"])

    def begin(self, path: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._dataset = self._file.create_dataset(path, shape, _in_file(dtype))
        self._datasets[path] = {"shape": shape, "dtype": str(dtype)}
        self._traits, self._checksum = self._datasets[path], _Checksum()

    def write(self, box: Box, values: NDArray[Any]) -> None:
        self._checksum.add(values)
        self._dataset.id.write(*_selection(self._dataset, box, values))
        self._draft.check()

    def end(self) -> None:
        self._traits["crc32"] = self._checksum.result()

    def commit(self) -> None:
        text = json.dumps({"thing": self._contents, "datasets": self._datasets}).encode()
        version = version_for(self._contents)
        self._file.attrs.update(format=np.bytes_(FORMAT), version=version, contents=np.bytes_(text))
        self._file.attrs["crc32"] = zlib.crc32(text)
        self._file.close()
        self._draft.commit()

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._draft.discard()


class Reader:
    """A dataset's slabs must be read in order."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        h5py, self._path = _h5py(), os.fspath(path)
        # Through a file object, HDF5 takes no lock, which could clash with the program's own.
        with ExitStack() as stack:
            source = stack.enter_context(open(path, "rb", buffering=0))
            with self._blaming():
                self._file = stack.enter_context(h5py.File(source, "r"))
                self.contents = self._contents()
            self.close = stack.pop_all().close

    def _contents(self) -> dict[str, Any]:
        attributes = self._file.attrs
        if not np.array_equal(attributes.get("format", b""), FORMAT.encode()):
            raise ValueError("it was not written by latred.save")
        if (version := attributes["version"]) not in range(1, VERSION + 1):
            raise ValueError(f"it has version {version} of the format, which needs a later latred")
        if zlib.crc32(text := bytes(attributes["contents"])) != attributes["crc32"]:
            raise ValueError("it has been altered: its table of contents fails its checksum")
        contents: dict[str, Any] = json.loads(text)
        for path, traits in contents["datasets"].items():
            dataset, dtype = self._file.get(path), dtype_named(traits["dtype"])
            if dtype.names and not _is_like(dataset, traits["shape"], dtype):
                dtype = getattr(dataset, "dtype", dtype)  # str() drops the padding of inner records
            if not _is_like(dataset, traits["shape"], dtype):
                raise ValueError(
                    f"it has been altered: {path} is missing, or of another shape or type"
                )
            traits["dtype"] = dtype
        return contents

    def begin(self, path: str) -> None:
        self._name, self._checksum, self._dataset = path, _Checksum(), self._file[path]

    def read(self, box: Box) -> NDArray[Any]:
        dtype = self.contents["datasets"][self._name]["dtype"]
        values = np.empty(shape_of(box) + self._dataset.shape[len(box) :], dtype)
        with self._blaming():
            self._dataset.id.read(*_selection(self._dataset, box, values))
        self._checksum.add(values)
        return values

    def verify(self) -> None:
        with self._blaming():
            if self._checksum.result() != self.contents["datasets"][self._name]["crc32"]:
                raise ValueError(f"it has been altered: {self._name} fails its checksum")

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError, TypeError) as fault:
            cause = "cut off" if "truncated" in str(fault) else "altered, or is not an HDF5 file"
            other = " For a gauge file, use qcd.read_gauge." * ("signature" in str(fault))
            raise ValueError(f"cannot load {self._path}: it is {cause} ({fault}).{other}") from None
        except ValueError as fault:
            raise ValueError(f"cannot load {self._path}: {fault}.") from None
