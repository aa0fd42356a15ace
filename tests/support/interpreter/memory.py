"""Fields as NumPy arrays, and the memory that a call loads from and stores to."""

import copy

import numpy as np

from latred import LatticeField

PARITIES = {"full": (0, 1), "even": (0,), "odd": (1,)}


class Fault(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Fault(message)


class Field:
    """Values of shape (s, t, z, y, x, *site). latred sees only `described`, which holds zeros.

    Half and quarter are held as single, since their codes are the kernels' business.
    """

    def __init__(self, lattice, values, precision="double", ls=None):
        site, is_real = values.shape[len(lattice.dims) + bool(ls) :], np.isrealobj(values)
        self.described = LatticeField.zeros(
            lattice, site, is_real, precision=precision, device="cpu", ls=ls
        )
        self.values, self.whole = np.array(values, self.described.dtype, order="C"), self
        reals = np.arange(self.values.size * (2 - is_real))
        self.addresses = reals.reshape(lattice.volume * (ls or 1), *site, 2 - is_real)

    def view(self, subset="full", index=None):
        """Some of its sites, and perhaps one index of each site's first axis."""
        view = copy.copy(self)
        if subset != "full":
            view.described = getattr(view.described, subset)
        if index is not None:
            view.described, view.addresses = view.described.site[index], self.addresses[:, index]
        return view


class Memory:
    """A copy of the fields in a call's slots. A value has an entry for each site of the call."""

    def __init__(self, slots, domain, has_shift):
        self._slots, self._subset, self._has_shift = slots, domain.subset, has_shift
        self.arrays = {field.whole: field.whole.values.copy() for field in slots}
        self._reals = [_as_reals(self.arrays[field.whole]) for field in slots]
        self._extents = np.array([*(*domain.lattice.dims, 1, 1, 1)[:4], domain.ls or 1])
        everywhere = np.indices(self._extents[::-1]).reshape(5, -1)[::-1]
        self._places = everywhere[:, np.isin(everywhere[:4].sum(0) % 2, PARITIES[domain.subset])]
        self.sites = self._places.shape[1]
        self._addresses, self._from_afar, self._stored = {}, set(), set()

    def reals(self, slot):
        return self._slots[slot].addresses[0].size

    def coordinate(self, axis, steps):
        return (self._places[axis] + steps) % self._extents[axis]

    def load(self, slot, offset, reals):
        """A row for each of these reals of the site at an offset."""
        if any(offset):
            self._from_afar.add((slot, offset, reals))
        return self._reals[slot][self._at(slot, offset, reals)]

    def store(self, slot, first, rows):
        reals = range(first, first + len(rows))
        self._stored.add((slot, (0,) * 5, reals))
        for addresses, row in zip(self._at(slot, (0,) * 5, reals), rows, strict=True):
            self._reals[slot][addresses] = row

    def check_races(self):
        """Here all sites go in step, which hides what one of them would do to another."""
        is_stored = {field: np.zeros(field.addresses.size, bool) for field in self.arrays}
        for slot, *where in self._stored:
            is_stored[self._slots[slot].whole][self._at(slot, *where)] = True
        for slot, *where in self._from_afar:
            clashes = is_stored[self._slots[slot].whole][self._at(slot, *where)]
            require(not clashes.any(), f"a site loads what another stores, in slot {slot}")

    def _at(self, slot, offset, reals):
        if (slot, offset) not in self._addresses:
            rows = self._slots[slot].addresses[self._sites(slot, offset)]
            self._addresses[slot, offset] = rows.reshape(self.sites, -1).T.copy()
        addresses = self._addresses[slot, offset]
        require(0 <= reals.start <= reals.stop <= len(addresses), "a real outside its site")
        return addresses[reals.start : reals.stop]

    def _sites(self, slot, offset):
        field = self._slots[slot].described
        places = (self._places + np.array(offset)[:, None]) % self._extents[:, None]
        if field.subset not in ("full", self._subset) and not self._has_shift:
            places[0] ^= 1  # even and odd sites pair up
        places[4] *= bool(field.ls)
        is_held = np.isin(places[:4].sum(0) % 2, PARITIES[field.subset])
        require(is_held.all(), f"slot {slot} lacks the sites at {offset}")
        return np.ravel_multi_index(places[::-1], self._extents[::-1])


def _as_reals(array):
    return array.reshape(-1).view(array.real.dtype)
