"""read_gauge tells a file's format by its content, and gives the right links or a clear error."""

import json
import struct
from itertools import permutations

import numpy as np
import pytest
from common import allocating_less_than, status_of
from gauge_writers import milc_bytes, nersc_bytes
from hypothesis import given
from hypothesis import strategies as st
from lime_writer import format_record, ildg_records, lime_bytes, scidac_records
from numpy.testing import assert_allclose, assert_array_equal
from test_ildg import CHECKSUM, DATA, FILE, FORMAT, LINKS, random_su3

from latred import qcd

SINGLE = LINKS.astype(np.complex64)
TRACE = np.trace(LINKS, 0, -2, -1).real.mean() / 3
PUBLISHED = {
    "weak_field.lime": 0.9948041322667,
    **dict.fromkeys([f"lat.sample.l4444{end}" for end in ("", ".ildg", ".scidac")], 0.594850158947),
    **dict.fromkeys(["lat.sample.l4448", "lat.sample.l4448.scidac"], 0.569055724369),
    "t_nersc.cfg": 0.0382422893,
    "nersc.l8t4b3360": 0.5038664469,
    "ildg.l8t4b3360_QUDA": 0.3116375489932,
}


def plaquette_of(links):
    def path(mu, nu):
        return links[..., mu, :, :] @ np.roll(links[..., nu, :, :], -1, 3 - mu)

    loops = [path(mu, nu) * path(nu, mu).conj() for mu in range(4) for nu in range(mu)]
    return 3 * np.mean(loops).real


PLAQUETTE = plaquette_of(LINKS)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / "gauge"

    def links(content, device="cpu"):
        path.write_bytes(content)
        return qcd.read_gauge(path, device=device).to_numpy()

    return links


@pytest.mark.parametrize("name", PUBLISHED)
def test_real_files_have_their_published_plaquettes(gauge_data, device, name):
    tolerance = 1e-8 if name == "t_nersc.cfg" else 1e-10  # whose third rows were in single
    found = qcd.plaquette(qcd.read_gauge(gauge_data / name, device))
    assert found == pytest.approx(PUBLISHED[name], abs=tolerance)


def test_milcs_two_forms_of_a_field_give_one_fingerprint(gauge_data, device, capsys):
    for end in ("", ".ildg"):
        path = gauge_data / f"lat.sample.l4444{end}"
        assert status_of(["solve", path, "--mass", 2, "--json", "--device", device]) == 0
    ours, theirs = map(json.loads, capsys.readouterr().out.splitlines())
    assert ours["fingerprint"] == theirs["fingerprint"]


def test_qudas_file_is_solved(gauge_data, device, capsys):
    path = gauge_data / "ildg.l8t4b3360_QUDA"
    assert status_of(["solve", path, "--mass", 4, "--json", "--device", device]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["lattice"] == [8, 8, 8, 4]
    assert report["plaquette"] == pytest.approx(PUBLISHED[path.name], abs=1e-12)


def test_info_names_the_format(gauge_data, capsys):
    assert status_of(["info", gauge_data / "t_nersc.cfg", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["format"], facts["bits"], facts["checksum"]) == ("NERSC", 32, ["717938df"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (FILE, LINKS),
        (milc_bytes(LINKS, "<"), SINGLE),
        (milc_bytes(LINKS, ">"), SINGLE),
        (nersc_bytes(LINKS, LINK_TRACE=f"{TRACE:.3f}"), LINKS),
        (nersc_bytes(LINKS, 64, "LITTLE", " \r\n"), LINKS),
        (nersc_bytes(LINKS, 32, "LITTLE", CHECKSUM=None), SINGLE),
        (nersc_bytes(LINKS, 32, FLOATING_POINT=None, CREATOR="é = \t"), SINGLE),
        (nersc_bytes(LINKS).replace(b" = ", b"=", 7), LINKS),
    ],
    ids=range(8),
)
def test_links_are_read_exactly(read, device, content, expected):
    assert_array_equal(read(content, device), expected.astype(complex), strict=True)


def test_a_third_row_is_rebuilt(read, device):
    assert_allclose(read(nersc_bytes(LINKS[..., :2, :]), device), LINKS, atol=1e-14)


MILC, NERSC = milc_bytes(LINKS), nersc_bytes(LINKS)
SCIDAC = scidac_records(LINKS)
SPINORS = np.ones((*LINKS.shape[:4], 3, 4, 3))  # as many numbers as links have
GRID_EXTENTS = "".join(f"<elem>{n}</elem>" for n in LINKS.shape[3::-1])
OTHER_WRITERS = {
    **{
        name: lime_bytes(scidac_records(LINKS, name))
        for name in ("QUDA_DNc3_GaugeField", "USQCD_D3_ColorMatrix", "Lattice", "")
    },
    "one datum a site": lime_bytes(scidac_records(LINKS, "su3", typesize=576, datacount=1)),
    "Grid's checkpoint": lime_bytes(
        [
            ("grid-format", f"<a><dimension>{GRID_EXTENTS}</dimension></a>".encode()),
            scidac_records(LINKS, "GRID_D_LorentzVector4_ColourMatrix3")[1],
            *(DATA, CHECKSUM),
        ]
    ),
    "beside other fields": lime_bytes(
        [
            *scidac_records(SPINORS, "QDP_D_Real", recordtype=1),
            *SCIDAC[1:],
            *scidac_records(SPINORS, "QDP_D3_DiracFermion")[1:],
        ]
    ),
    "bytes after the XML": lime_bytes([(FORMAT[0], FORMAT[1] + b"\xffleft"), DATA, CHECKSUM]),
    "a message that is left open": FILE[: FILE.index(b"scidac-checksum") - 16],
    "a newline after LIME": FILE + b"\n",
    "a newline after the links": NERSC + b"\n",
    "blank lines around the links": NERSC.replace(b"END_HEADER", b"END_HEADER\r\n") + b"\r\n",
    "carriage returns": nersc_bytes(LINKS, newline="\r"),
    "no newline before the links": NERSC.replace(b"END_HEADER\n", b"END_HEADER"),
    "a comment": nersc_bytes(LINKS, DIMENSION_4="\N{NO-BREAK SPACE}7  # END_HEADER follows"),
    "colons": NERSC.replace(b" = ", b": ", 7),
    "a long header": nersc_bytes(LINKS, CREATOR="x" * 5000),
    **{
        f"{order} {entries}": nersc_bytes(LINKS, 64, order, **entries)
        for order in ("BIG", "LITTLE")
        for entries in [
            {"FLOATING_POINT": "IEEE64"},
            {"FLOATING_POINT": "IEEE64", "CHECKSUM": None},
            {"FLOATING_POINT": f"IEEE64_{order}"},
            {"FLOATING_POINT": f'"ieee64 {order.lower()}-endian"'},
            {"FLOATING_POINT": None},
            {"FLOATING_POINT": "", "DATATYPE": None},
        ]
    },
    **{
        str(entries): nersc_bytes(LINKS, **entries)
        for entries in [
            {"CHECKSUM": ""},
            {"CHECKSUM": 0, "PLAQUETTE": "0.0000000000", "LINK_TRACE": ""},
            {"PLAQUETTE": f"{PLAQUETTE:.9E}".replace("E", "D"), "DIMENSION_1": "+2"},
            {"PLAQUETTE": f"{TRACE:.10f}", "LINK_TRACE": f"{PLAQUETTE:.10f}"},
            {"PLAQUETTE": f"{3 * PLAQUETTE:.10f}", "LINK_TRACE": f"{3 * TRACE:.10f}"},
            {"PLAQUETTE": f"{PLAQUETTE:.10f}".replace(".", ","), "LINK_TRACE": 17.5},
        ]
    },
}


@pytest.mark.parametrize("name", OTHER_WRITERS)
def test_what_other_codes_write_is_read(read, name):
    assert_array_equal(read(OTHER_WRITERS[name]), LINKS)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("order", ["BIG", "LITTLE"])
def test_links_with_a_checksum_need_not_be_unitary(read, bits, order):
    links = 2 * SINGLE
    links[-1, ..., 3, :, :] = 0  # an open boundary
    assert_array_equal(read(nersc_bytes(links, bits, order, FLOATING_POINT=f"IEEE{bits}")), links)


UNKNOWN = {
    **{
        f"MILC format with the magic number {magic}": struct.pack(f"{order}i", magic) + MILC[4:]
        for magic, order in [(59354, "<"), (20104, ">"), (53546, ">")]
    },
    "not in the natural order": milc_bytes(LINKS, order=1),
    "begins with b'title": b"title\n" + NERSC,
    "no DIMENSION_3": nersc_bytes(LINKS, DIMENSION_3=None),
    "'-1' for DIMENSION_3": nersc_bytes(LINKS, DIMENSION_3=-1),
    "'1' and '2' for DIMENSION_3": nersc_bytes(LINKS, dimension_3=2),
    "'IEEE16' for FLOATING_POINT": nersc_bytes(LINKS, FLOATING_POINT="IEEE16"),
    "'NONE' for CHECKSUM": nersc_bytes(LINKS, CHECKSUM="none"),
    "'NAN' for PLAQUETTE": nersc_bytes(LINKS, PLAQUETTE="nan"),
    "DATATYPE is '4D_SU2_GAUGE'": nersc_bytes(LINKS, DATATYPE="4D_SU2_GAUGE"),
    "'su2gauge', not": lime_bytes([format_record((2, 3, 1, 7), field="su2gauge"), DATA]),
    "'Fermion', not": lime_bytes(scidac_records(SPINORS, "Fermion")),
    "'QDP_D3_ColorMatrix', not": lime_bytes(scidac_records(LINKS[..., :1, :, :])),
    "'QDP_D6_ColorMatrix', not": lime_bytes(scidac_records(LINKS, "QDP_D6_ColorMatrix", colors=6)),
    "precision 'H'": lime_bytes(scidac_records(LINKS, precision="H")),
    "2 scidac-binary-data records of links": lime_bytes([*SCIDAC, *SCIDAC[1:]]),
    "no extents, as": lime_bytes([DATA, CHECKSUM]),
    "no extents in": lime_bytes([(FORMAT[0], b"<a><field>su3gauge</field></a>"), DATA]),
}


@pytest.mark.parametrize("words", UNKNOWN)
def test_what_is_not_understood_is_named_and_not_called_damaged(read, words):
    with pytest.raises(ValueError, match=f"{words}.*gauge_field") as refusal:
        read(UNKNOWN[words])
    assert "intact" not in str(refusal.value)


DAMAGED = {
    "cut off in its header": MILC[:50],
    "cut off: its links": MILC[:-1],
    "too long": MILC + b"\0",
    "take 4608000000000 bytes": MILC[:4] + struct.pack("<4i", 2000, 2000, 2000, 2) + MILC[20:],
    r"extents \(-2, -3": MILC[:4] + struct.pack("<2i", -2, -3) + MILC[12:],
    "have the checksum .* but it states": MILC[:96] + MILC[104:] + MILC[96:104],
    "no END_HEADER": NERSC[:60],
    "cut off: its links on": NERSC[:-8],
    "take 24192000000 bytes": nersc_bytes(LINKS, DIMENSION_3=10**6),
    "have the checksum": NERSC[:-1] + bytes([NERSC[-1] ^ 1]),
    "not all unitary": nersc_bytes(2 * LINKS, CHECKSUM=None),
    "have the PLAQUETTE": nersc_bytes(LINKS, PLAQUETTE=0.51234),
    "so the extents or the links": nersc_bytes(LINKS, PLAQUETTE=0.51234, LINK_TRACE=PLAQUETTE),
    "no FLOATING_POINT, and with any it is cut off": nersc_bytes(LINKS, FLOATING_POINT=None)[:-8],
    "cut off before its scidac-checksum": lime_bytes(SCIDAC)[: len(lime_bytes(SCIDAC[:-1]))],
    "begins with zeros": bytes(len(MILC)),
    "have the LINK_TRACE": nersc_bytes(LINKS, LINK_TRACE=TRACE + 1e-4),
}


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_file_is_refused_with_its_cause_and_takes_little_memory(read, words):
    with (
        allocating_less_than(2**26),
        pytest.raises(ValueError, match=f"cannot read the gauge file .*gauge: .*{words}.*intact"),
    ):
        read(DAMAGED[words])


@pytest.mark.parametrize(
    "write", [milc_bytes, nersc_bytes, lambda links: lime_bytes(ildg_records(links))]
)
def test_zeros_are_refused_even_with_their_checksum(read, write):
    unfinished = LINKS.copy()
    unfinished[-1] = 0
    for links in (np.zeros_like(LINKS), unfinished):
        with pytest.raises(ValueError, match=r"not all unitary.*intact"):
            read(write(links))


def rough_field(dims):
    """A plaquette of about a half, in a random gauge."""
    shape = (*dims[::-1], 4)
    links = np.linalg.svd(np.eye(3) + 0.8 * random_su3(shape))
    links, rotation = links.U @ links.Vh, random_su3((2, *shape))[1, ..., 0, :, :]
    links /= np.linalg.det(links)[..., None, None] ** (1 / 3)
    ahead = np.stack([np.roll(rotation, -1, 3 - mu) for mu in range(4)], 4)
    return rotation[..., None, :, :] @ links @ ahead.conj().mT


@pytest.mark.parametrize(
    "write",
    [
        milc_bytes,
        lambda links: nersc_bytes(links[..., :2, :]),
        lambda links: lime_bytes(ildg_records(links)),
        lambda links: lime_bytes(scidac_records(links)),
    ],
)
def test_wrong_extents_are_found_from_the_links(read, write):
    links = rough_field(dims := (4, 3, 6, 5))
    assert_allclose(read(write(links)), links, atol=1e-6)
    for wrong in {*permutations(dims), (2, 6, 6, 5), (4, 3, 30, 1)} - {dims}:
        with pytest.raises(ValueError, match=r"form plaquettes on \(4, 3, 6, 5\)"):
            read(write(links.reshape(*wrong[::-1], 4, 3, 3)))


@pytest.mark.parametrize("name", ["lat.sample.l4448", "ildg.l8t4b3360_QUDA"])
def test_real_links_show_their_extents(gauge_data, read, name):
    links = qcd.read_gauge(gauge_data / name, "cpu").to_numpy()
    with pytest.raises(ValueError, match="form plaquettes on"):
        read(milc_bytes(links.reshape(*links.shape[3::-1], 4, 3, 3)))


def test_smooth_fields_are_not_taken_to_have_other_extents(read):
    free = np.broadcast_to(np.eye(3, dtype=complex), (4, 6, 6, 6, 4, 3, 3))
    flux, y = free.copy(), np.arange(6)[:, None, None, None]
    flux[..., 0, :, :] *= np.exp(2j * np.pi * y * np.array([1, -1, 0]) / 3)
    for links in (free, flux, np.tile(rough_field((3, 3, 3, 3)), (2, 2, 2, 2, 1, 1, 1))):
        assert_array_equal(read(nersc_bytes(links)), links)


@given(
    st.sampled_from([MILC, NERSC]), st.integers(0, 250) | st.integers(-900, -1), st.integers(0, 7)
)
def test_a_flipped_bit_gives_the_right_links_or_an_error(read, content, place, bit):
    altered = bytearray(content)
    altered[place] ^= 1 << bit
    try:
        outcome = read(altered).tobytes()
    except ValueError as error:
        outcome = str(error)[:26]
    assert outcome in (read(content).tobytes(), "cannot read the gauge file")
