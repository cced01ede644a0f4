"""A radiologist's corrections: through the rules, through amendments and colleagues' work, and into later exams."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from dicom_node.priors.match import match
from dicom_node.results import wording
from inference.findings import (
    Addition,
    Axis,
    Decisions,
    Edit,
    Findings,
    Mask,
    Measurement,
    Pairing,
    SFinding,
    Size,
    Timepoint,
)
from inference.follow_up.amend import carried_over, proposal
from inference.follow_up.merge import merged
from inference.follow_up.track import Prior, compare
from inference.nodules.by_hand import redrawn
from inference.refusal import Refusal
from inference.rules.lung_rads import assess
from inference.rules.review import decide, review, unpaired
from inference.volume import Grid, Volume
from tests.support.studies import exam_of, read
from tests.test_lung_rads import TODAY, seen, solid
from tests.test_review import SIGNATURE, uids
from tests.test_rule_properties import exam as followed, histories, nodule

ENDS = ((0, 0, 0), (1, 0, 0))
axes = st.builds(Axis, mm=st.integers(5, 400).map(lambda tenths: tenths / 10), ends=st.just(ENDS))
KINDS = {
    "long_axis": axes,
    "short_axis": axes,
    "attenuation": st.sampled_from(["solid", "part-solid", "non-solid"]),
    "site": st.just(("left", "lower")),
    **dict.fromkeys(("spiculated", "calcified", "benign_juxtapleural", "proven_benign"), st.booleans()),
}


def far_away(size, at):
    mask = Mask.of(np.ones((1, 1, 1), bool), np.array([500 * at, 0, 0]), Grid.upright((1, 1, 1)))
    return nodule(size, at).model_copy(update={"center_mm": mask.origin, "mask": mask})


def exam(sizes, earlier=()):
    return followed(sizes, earlier, status="compared" if earlier else "none").model_copy(update={"resolved": ()})


@st.composite
def readings(draw):
    *earlier, now = draw(histories())
    found = followed([now.size, solid(7), solid(12)], earlier, day=now.day).model_copy(update={"resolved": ()})
    added = [
        Addition(nodule=far_away(solid(mm), at))
        for at, mm in enumerate(draw(st.sets(st.integers(3, 20), max_size=2)), 9)
    ]
    keys, edits = [*sorted(uids(found.nodules)), *(one.nodule.tracking_uid for one in added)], []
    for key in draw(st.permutations(keys))[: draw(st.integers(0, 4))]:
        changes = draw(st.fixed_dictionaries({}, optional=KINDS))
        if changes.get("attenuation") == "part-solid":
            changes["solid_core_mm"] = draw(axes).mm
        if earlier and (other := draw(st.sampled_from([None, "none", *keys[:3]]))):
            own = Pairing(tracking_uid=other, history=tuple(earlier))
            changes["pairing"] = unpaired(key, tuple(earlier), None) if other == "none" else own
        edits.append(Edit(tracking_uid=key, **changes))
    s_findings = [SFinding(kind="other", description=f"{at} " + "a " * 45) for at in range(draw(st.integers(0, 7)))]
    reject = draw(st.lists(st.sampled_from(keys), max_size=1))
    return found, Decisions(added=added, edits=edits, reject=reject, s_findings=s_findings)


@settings(max_examples=100)
@given(readings())
def test_every_edit_is_in_the_signed_report_and_outlasts_another_assessment(reading):
    found, decisions = reading
    signed = review(found, decisions, SIGNATURE)
    assert Findings.model_validate_json(signed.model_dump_json()) == signed
    assert review(found, signed.decisions, SIGNATURE) == signed
    assert len(" ".join(wording.impression(signed, revision=12)).split()) <= 120
    assert all(one.description in " ".join(wording.details(signed)) for one in decisions.s_findings)
    for one in signed.nodules:
        edit = decisions.edit_of(one.key)
        assert one.lung_rads == assess(Timepoint(day=found.circumstances.day, size=one), one.history).category
        assert one.long_axis_mm >= one.short_axis_mm
        assert all(
            axis.mm in (one.long_axis_mm, one.short_axis_mm) for axis in (edit.long_axis, edit.short_axis) if axis
        )
        for name in ("attenuation", "spiculated", "calcified", "proven_benign"):
            assert getattr(edit, name) in (None, getattr(one, name))
        assert not one.proven_benign or (one.lung_rads in ("1", "2") and one.brock is None)
        without = review(found, decide(signed, [one.tracking_uid], [], None))  # as the API names it
        assert {other.key for other in without.nodules} == {other.key for other in signed.nodules} - {one.key}
    assert not proposal(signed, found)[1]
    nothing = Decisions()
    for mine, theirs in ((signed.decisions, nothing), (nothing, signed.decisions), (signed.decisions,) * 2):
        assert review(found, merged(nothing, mine, theirs), SIGNATURE).nodules == signed.nodules


def test_axes_by_hand_decide_growth_whatever_the_outline_holds():
    found, axis = exam([solid(6)], [seen(solid(6), 365)]), Axis(mm=9, ends=ENDS)
    (one,) = review(found, Decisions(edits=[Edit(tracking_uid="2.25.0", long_axis=axis, short_axis=axis)])).nodules
    assert (one.change, one.lung_rads, one.doubling_days) == ("growing", "4B", None)


@pytest.mark.parametrize(
    ("edit", "unchanged"),
    [({"calcified": True}, "1"), ({"attenuation": "non-solid"}, "2"), ({"proven_benign": True}, "2")],
)
def test_a_correction_holds_year_after_year_until_the_nodule_grows(edit, unchanged):
    looks = solid(12, core_range_mm=(11, 12))
    (last,) = review(exam([looks]), Decisions(edits=[Edit(tracking_uid="2.25.0", **edit)]), SIGNATURE).nodules
    earlier = []
    for years in (1, 2):
        day = TODAY + timedelta(365 * years)
        then = {"size": Size(**dict(last)), "lung_rads": last.lung_rads, "verdict": last.verdict}
        earlier.append(Timepoint(day=day - timedelta(365), **then))
        (last,), (grown,) = (followed([one], earlier, day=day).nodules for one in (looks, solid(16)))
        assert (last.lung_rads, grown.lung_rads) == (unchanged, "4B")


def years(first, edit, *later):
    """The nodule in each exam: the first as it was corrected and signed, and then those that the node reads alone."""
    found, earlier = (
        review(exam([first]), Decisions(edits=[Edit(tracking_uid="2.25.0", **edit)]), SIGNATURE).nodules,
        [],
    )
    for at, size in enumerate(later):
        then = {"size": Size(**dict(last := found[-1])), "lung_rads": last.lung_rads, "verdict": last.verdict}
        earlier.append(Timepoint(day=TODAY + timedelta(365 * at), **then))
        found += followed([size], earlier, day=TODAY + timedelta(365 * at + 365)).nodules
    return found


def sized_by_hand(mm):
    return dict.fromkeys(("long_axis", "short_axis"), Axis(mm=mm, ends=ENDS))


@pytest.mark.parametrize(
    ("measured", "signed", "later", "expected"),
    [
        (12, 5, (12,), (5, "stable", "2")),
        (12, 5, (12.4, 11.8), (4.8, "stable", "2")),
        (12, 5, (5.2,), (5.2, "stable", "2")),  # the node has left the vessel out by itself
        (12, 5, (9,), (9, "growing", "4B")),  # and here the nodule has grown meanwhile
        (12, 5, (14,), (14, "growing", "4B")),
        (12, 5, (12.8, 13.6), (13.6, "growing", "4B")),
        (5, 9, (5,), (9, "stable", "3")),
        (5, 9, (6,), (10, "stable", "3")),
        (5, 9, (8,), (8, "growing", "4B")),
    ],
)
def test_a_corrected_size_neither_makes_growth_nor_hides_it(measured, signed, later, expected):
    _, second, *_ = found = years(solid(measured), sized_by_hand(signed), *map(solid, later))
    assert (found[-1].mean_diameter_mm, found[-1].change, found[-1].lung_rads) == expected
    assert second.prior_mean_diameter_mm == signed
    assert ("earlier exam's" in wording.by_radiologist(second)) == (second.mean_diameter_mm != later[0])


@settings(max_examples=150)
@given(st.integers(40, 200), st.integers(30, 250), st.lists(st.integers(-6, 20), min_size=1, max_size=3))
def test_growth_that_the_node_would_call_is_called_whatever_size_was_signed(first, signed, steps):
    sizes = [solid(mm / 10) for mm in np.cumsum([first, *steps]).tolist()]
    alone, corrected = (years(sizes[0], edit, *sizes[1:]) for edit in ({}, sized_by_hand(signed / 10)))
    assert all(
        other.change == "growing" for one, other in zip(alone, corrected, strict=True) if one.change == "growing"
    )
    assert {one.change for one in years(sizes[0], sized_by_hand(signed / 10), sizes[0], sizes[0])[1:]} == {"stable"}


def test_a_corrected_core_or_outline_neither_makes_growth_nor_hides_it():
    def looks(core):
        return solid(15, attenuation="part-solid", solid_core_mm=core, core_range_mm=(core, core + 0.5), mean_hu=-300)

    same, grown = (years(looks(3), {"solid_core_mm": 7}, looks(core))[1] for core in (3, 6))
    assert (same.solid_core_mm, same.change, grown.change, grown.lung_rads) == (7, "stable", "growing", "4B")
    assert "from 3.0 to 6.0 mm" in grown.lung_rads_reason
    without_vessel = Measurement(**dict(nodule(solid(12, core_range_mm=(0, 0), mean_hu=-650))))
    same, grown = (
        years(looks(5), {"outline": without_vessel, "attenuation": "non-solid"}, looks(c))[1] for c in (5, 8)
    )
    assert (same.mean_diameter_mm, same.change, same.lung_rads, grown.change) == (12, "stable", "2", "growing")


def test_todays_size_by_hand_is_compared_with_the_signed_one_alone():
    signed, _ = years(solid(5), sized_by_hand(9), solid(9))
    found = exam([solid(9)], [seen(Size(**dict(signed)), 365)])
    checked = review(found, Decisions(edits=[Edit(tracking_uid="2.25.0", **sized_by_hand(9.2))]))
    assert [one.nodules[0].change for one in (found, checked)] == ["growing", "stable"]


def test_an_added_nodule_is_looked_for_in_a_late_prior():
    added, earlier = far_away(solid(7), 9), (seen(None, 365),)
    signed, late = (
        review(exam([solid(4)]), Decisions(added=[Addition(nodule=added)]), SIGNATURE),
        exam([solid(4)], earlier),
    )
    for uid, expected in ((added.tracking_uid, ("new", "4A")), ("2.25.0", ("unknown", "3"))):
        found = Addition(nodule=added.model_copy(update={"tracking_uid": uid}), history=earlier)
        one = proposal(signed, late, lambda _: found)[0].nodules[0]  # noqa: B023
        assert (one.added, one.change, one.lung_rads) == (True, *expected)


def test_an_added_nodule_is_counted_once_when_the_node_finds_it_too_and_a_lost_one_stays():
    edit = Edit(tracking_uid="2.25.9", spiculated=True)
    signed = review(exam([]), Decisions(added=[Addition(nodule=nodule(solid(9), 9))], edits=[edit]), SIGNATURE)
    (one,) = proposal(signed, exam([solid(5)]))[0].nodules
    assert (one.mean_diameter_mm, one.lung_rads) == (9, "4X")
    (kept,) = proposal(review(exam([solid(9)]), Decisions(), SIGNATURE), exam([]))[0].nodules
    assert (kept.lung_rads, kept.added) == ("4A", False)


def test_a_colleagues_rejection_does_not_take_my_correction_away():
    mine = Decisions(edits=[Edit(tracking_uid="2.25.0", spiculated=True)])
    both = review(exam([solid(9), solid(20)]), merged(Decisions(), mine, Decisions(reject=["2.25.0", "2.25.1"])))
    assert [(one.key, one.lung_rads) for one in both.nodules] == [("2.25.0", "4X")]


def test_a_pairing_goes_with_a_prior_that_is_excluded():
    found = exam([solid(9)], earlier := (seen(None, 365),))
    pairing = Pairing(tracking_uid="2.25.7", history=(earlier[0].model_copy(update={"size": solid(9)}),))
    paired = review(found, Decisions(edits=[Edit(tracking_uid="2.25.0", pairing=pairing)]))
    (one,) = review(alone := exam([solid(9)]), carried_over(paired, alone)).nodules
    assert (paired.nodules[0].change, one.change, one.history, one.tracking_uid) == ("stable", "baseline", (), "2.25.0")


def test_a_loop_changes_the_outline_by_its_area_and_an_outline_keeps_its_place_on_other_images():
    volume = Volume(np.zeros((20, 60, 60), np.int16), Grid.upright((2, 0.5, 0.5)), 2)
    mask = Mask.of(np.ones((2, 8, 8), bool), np.array([5, 20, 20]), volume.grid)

    def loop(low, high, z=10):
        return np.array([(low, low, z), (high, low, z), (high, high, z), (low, high, z)]) - (0.25, 0.25, 0)

    assert redrawn(volume, mask, loop(10, 18), erase=False).volume_mm3 == 2 * (16 + 64)
    assert redrawn(volume, mask, loop(0, 12), erase=True).volume_mm3 == 2 * (16 + 12)
    for wrong, why in ((loop(20, 25), "not touch"), (loop(11, 12), "nothing"), (loop(10, 18, 99), "one axial")):
        with pytest.raises(Refusal, match=why):
            redrawn(volume, mask, wrong, erase=False)
    finer = replace(volume, grid=Grid.upright((1, 0.5, 0.5), (1, 1, 0.4)))
    moved, centers = mask.on(finer), []
    for one in (mask, moved):
        centers.append(one.grid.to_patient(np.argwhere(one.voxels)).mean(axis=0))
    assert mask.on(volume) is mask and moved.voxels.sum() == 2 * mask.voxels.sum()
    assert np.allclose(*centers, atol=0.5) and np.allclose(finer.grid.to_patient(moved.start), moved.origin)


def test_a_pairing_and_a_lobe_by_hand_stand_when_the_older_prior_is_compared_again(
    pipeline, remembering, chest, prior_chest, tmp_path
):
    now, then = exam_of(chest, tmp_path / "now"), exam_of(prior_chest, tmp_path / "then")
    found, long_ago = read(pipeline, then), then.day - timedelta(365)
    key = found.nodules[0].key
    edit = Edit(
        tracking_uid=key, site=("right", "middle"), pairing=unpaired(key, (Timepoint(day=long_ago, size=None),), None)
    )
    signed, same = (
        review(found, Decisions(edits=[edit]), SIGNATURE),
        (match(now, then), pipeline.analyse(then).analysis),
    )
    priors = [Prior(*same, long_ago), Prior(*same, then.day, signed.all_tiers)]
    comparison = compare(pipeline.models, pipeline.analyse(now).analysis, priors)
    (one,) = [one for one in comparison.nodules if one.tracking_uid == signed.nodules[0].tracking_uid]
    assert (one.lobe, [bool(exam.size) for exam in comparison.history[one.tracking_uid]]) == ("middle", [False, True])
