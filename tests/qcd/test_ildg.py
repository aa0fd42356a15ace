"""Gauge files give the right links or a clear error."""

import struct
from itertools import permutations

import numpy as np
import pytest
from common import allocating_less_than
from hypothesis import given, settings
from hypothesis import strategies as st
from lime_writer import format_record, ildg_records, lime_bytes
from numpy.testing import assert_allclose, assert_array_equal

from latred import qcd

DIMS = (2, 3, 1, 7)  # more sites than either period of the checksum


def random_su3(shape):
    unitary = np.linalg.qr(np.random.default_rng(0).normal(size=(*shape, 3, 3, 2)) @ [1, 1j]).Q
    return unitary / np.linalg.det(unitary)[..., None, None] ** (1 / 3)


LINKS = random_su3((*DIMS[::-1], 4))
RECORDS = FORMAT, DATA, CHECKSUM = ildg_records(LINKS)
FILE = lime_bytes(RECORDS)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("ildg") / "gauge.lime"

    def links(content, device="cpu"):
        path.write_bytes(content if isinstance(content, bytes) else lime_bytes(content))
        return qcd.read_ildg(path, device=device).to_numpy()

    return links


@pytest.mark.parametrize(("bits", "dtype"), [(64, np.complex128), (32, np.complex64)])
def test_links_are_read_exactly_and_widened(read, device, bits, dtype):
    links = read(ildg_records(LINKS, bits), device)
    assert_array_equal(links, LINKS.astype(dtype).astype(complex), strict=True)


def test_a_third_row_that_is_not_stored_is_rebuilt(read, device):
    assert_allclose(read(ildg_records(LINKS[..., :2, :]), device), LINKS, atol=1e-14)


def test_records_may_come_in_any_order_among_others(read):
    for records in permutations([*RECORDS, ("notes", b"\xff<not xml")]):
        assert_array_equal(read(records), LINKS)


def test_another_fields_checksum_is_not_taken_for_ours(read):
    other = [("scidac-binary-data", b"12345"), ildg_records(2 * LINKS)[2]]
    assert_array_equal(read([*other, *RECORDS, *other]), LINKS)


def test_xml_may_be_laid_out_in_any_way(read):
    text = """
        <i:ildgFormat xmlns:i="http://www.lqcd.org/ildg">
          <!-- <lx>8</lx> -->
          <i:lt> 7 </i:lt> <i:lz>1</i:lz> <i:ly>3</i:ly> <i:lx>
            2
          </i:lx>
          <i:precision>64</i:precision> <i:field> su3gauge </i:field>
        </i:ildgFormat>
    """
    assert_array_equal(read([("ildg-format", text.encode()), DATA, CHECKSUM]), LINKS)


def test_the_last_record_needs_no_padding(read):
    assert_array_equal(read(lime_bytes([*RECORDS, ("notes", b"abc")])[:-5]), LINKS)


def test_without_a_checksum_the_links_must_be_unitary(read):
    assert_array_equal(read([FORMAT, DATA]), LINKS)
    with pytest.raises(ValueError, match="not all unitary"):
        read(ildg_records(1.01 * LINKS)[:2])


BOMB = "".join(f'<!ENTITY e{k + 1} "{f"&e{k};" * 10}">' for k in range(10))
DAMAGED = {
    "empty": b"",
    "in the NERSC format": b"BEGIN_HEADER\n" * 20,
    "cut off in the record header": FILE[:100],
    "cut off: its 'ildg-binary-data'": FILE[:2000],
    "cut off: its 'ildg-format'": FILE[:8] + struct.pack(">Q", 2**63) + FILE[16:],
    "header at byte .* is corrupt": FILE + bytes(144),
    "no ildg-binary-data": [FORMAT, CHECKSUM],
    "2 ildg-binary-data": [*RECORDS, *RECORDS],
    "and also '7 3 1 2'": [("scidac-private-file-xml", b"<a><dims>7 3 1 2 </dims></a>"), *RECORDS],
    "not su3gauge": [format_record(DIMS, field="su2gauge"), DATA],
    "precision 16": [format_record(DIMS, 16), DATA],
    r"extents \(0, ": [format_record((0, 3, 1, 7)), (DATA[0], b"")],
    "'-2' for the number <lx>": [format_record((-2, -3, 1, 7)), DATA],
    "take 57600000000 bytes": [format_record((100, 100, 100, 100)), DATA],
    "format record is not XML": [(FORMAT[0], FORMAT[1][:-9]), DATA],
    "checksum record is not XML": [FORMAT, DATA, (CHECKSUM[0], b"\xff")],
    "longer than the limit": [(FORMAT[0], b" " * 2**21 + FORMAT[1]), DATA],
    "its links have the checksum": [FORMAT, (DATA[0], DATA[1][576:] + DATA[1][:576]), CHECKSUM],
    "not all unitary": ildg_records(LINKS * np.nan),
    "is not XML": [
        (FORMAT[0], f'<!DOCTYPE a [<!ENTITY e0 "x">{BOMB}]><a>&e10;</a>'.encode()),
        DATA,
    ],
}


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_file_is_refused_by_name_and_takes_little_memory(read, words):
    with allocating_less_than(2**26), pytest.raises(ValueError, match=rf"gauge\.lime: .*{words}"):
        read(DAMAGED[words])


# The headers and the XML are at the two ends, and are a small part of the file.
places = st.integers(0, 600) | st.integers(-300, -1) | st.integers(0, len(FILE) - 1)


@settings(max_examples=500)
@given(places, st.integers(0, 9), st.binary(max_size=9), st.none() | places)
def test_a_mutated_file_gives_the_right_links_or_an_error(read, start, removed, inserted, end):
    start %= len(FILE)
    mutated = FILE[:start] + inserted + FILE[start + removed :]
    for content in (mutated, FILE[:end], FILE[:start] + inserted + FILE[start + len(inserted) :]):
        assert outcome(read, content) in ("right", "refused")


def test_no_flipped_bit_outside_the_links_changes_them(read):
    first = FILE.index(DATA[1])
    outcomes = {
        outcome(read, FILE[:k] + bytes([FILE[k] ^ 1 << k % 8]) + FILE[k + 1 :])
        for k in [*range(first), *range(first + len(DATA[1]), len(FILE))]
    }
    assert outcomes == {"right", "refused"}


def outcome(read, content):
    try:
        return "right" if np.array_equal(read(content), LINKS) else "wrong"
    except ValueError as error:
        return "refused" if str(error).startswith("cannot read the gauge file") else error


def test_chromas_sample(gauge_data, device):
    path = gauge_data / "weak_field.lime"
    header, gauge = qcd.read_ildg_header(path), qcd.read_ildg(path, device=device)
    assert (header.dims, header.bits) == ((4, 4, 4, 8), 64)
    assert header.checksum == (0xA2C41090, 0x11193C39)
    assert gauge.to_numpy().flat[0] == 0.1394377785861861 + 0.11468893477805564j
    assert qcd.plaquette(gauge) == pytest.approx(0.9948041322667, abs=1e-13)


def test_milcs_32_bit_sample(gauge_data, device):
    path = gauge_data / "lat.sample.l4444.ildg"
    assert qcd.read_ildg_header(path).checksum == (0x37AFFB9C, 0x2FC07BBF)
    assert qcd.plaquette(qcd.read_ildg(path, device)) == pytest.approx(0.594850158947, abs=1e-12)


def test_a_scidac_file_has_the_links_of_its_ildg_twin(gauge_data, device):
    gauge = qcd.read_ildg(gauge_data / "lat.sample.l4444.scidac", device)
    assert qcd.plaquette(gauge) == pytest.approx(0.594850158947, abs=1e-12)


@pytest.mark.parametrize(
    ("start", "name"),
    [(b"BEGIN_HEADER\n", "NERSC"), (b"\x87N\0\0", "MILC"), (b"\0\0N\x87", "MILC")],
)
def test_other_formats_are_named(tmp_path, start, name):
    (path := tmp_path / "gauge").write_bytes(start + bytes(200))
    with pytest.raises(ValueError, match=f"{name} format.*gauge_field"):
        qcd.read_ildg(path, "cpu")
