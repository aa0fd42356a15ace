"""read_gauge tells a file's format by its content, and gives the right links or a clear error."""

import json
import struct

import numpy as np
import pytest
from common import allocating_less_than, status_of
from gauge_writers import milc_bytes, nersc_bytes
from hypothesis import given
from hypothesis import strategies as st
from lime_writer import lime_bytes
from numpy.testing import assert_allclose, assert_array_equal
from test_ildg import CHECKSUM, DATA, FILE, FORMAT, LINKS

from latred import qcd

SINGLE = LINKS.astype(np.complex64)
TRACE = np.trace(LINKS, 0, -2, -1).real.mean() / 3
PUBLISHED = {
    "weak_field.lime": 0.9948041322667,
    **dict.fromkeys([f"lat.sample.l4444{end}" for end in ("", ".ildg", ".scidac")], 0.594850158947),
    **dict.fromkeys(["lat.sample.l4448", "lat.sample.l4448.scidac"], 0.569055724369),
    "t_nersc.cfg": 0.0382422893,
    "nersc.l8t4b3360": 0.5038664469,
}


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
DAMAGED = {
    "cut off in its header": MILC[:50],
    "cut off: its links": MILC[:-1],
    "too long": MILC + b"\0",
    "take 4608000000000 bytes": MILC[:4] + struct.pack("<4i", 2000, 2000, 2000, 2) + MILC[20:],
    r"extents \(-2, -3": MILC[:4] + struct.pack("<2i", -2, -3) + MILC[12:],
    "have the checksum .* but it states": MILC[:96] + MILC[104:] + MILC[96:104],
    "not in the natural order": milc_bytes(LINKS, order=1),
    "no END_HEADER": NERSC[:60],
    "cut off: its links on": NERSC[:-8],
    "no DIMENSION_3": nersc_bytes(LINKS, DIMENSION_3=None),
    "'-1' for DIMENSION_3": nersc_bytes(LINKS, DIMENSION_3=-1),
    "take 24192000000 bytes": nersc_bytes(LINKS, DIMENSION_3=10**6),
    "'IEEE16' for FLOATING_POINT": nersc_bytes(LINKS, FLOATING_POINT="IEEE16"),
    r"not an SU\(3\) gauge field": nersc_bytes(LINKS, DATATYPE="4D_SU2_GAUGE"),
    "have the checksum": NERSC[:-1] + bytes([NERSC[-1] ^ 1]),
    "not all unitary": nersc_bytes(2 * LINKS, CHECKSUM=None),
    "have the PLAQUETTE": nersc_bytes(LINKS, PLAQUETTE=0.51234),
    "have the LINK_TRACE": nersc_bytes(LINKS, LINK_TRACE=TRACE + 1e-4),
}


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_file_is_refused_with_its_cause_and_takes_little_memory(read, words):
    with (
        allocating_less_than(2**26),
        pytest.raises(ValueError, match=f"cannot read the gauge file .*gauge: .*{words}"),
    ):
        read(DAMAGED[words])


@pytest.mark.parametrize(
    "records", [[DATA, CHECKSUM], [(FORMAT[0], b"<a><field>su3gauge</field></a>"), DATA]]
)
def test_a_lime_file_without_extents_is_not_called_damaged(read, records):
    with pytest.raises(ValueError, match="states no extents") as refusal:
        read(lime_bytes(records))
    assert "intact" not in str(refusal.value)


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
