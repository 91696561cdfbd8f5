import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.datasets.flying_things import (
    compute_motion_mask,
    label_objects_by_majority,
    read_flying_things,
    read_pfm,
)
from movseg.errors import InputError
from tests.datasets.flying_things import (
    MOVING_BALL_ID,
    STATIC_BALL_ID,
    StereoScene,
    write_flying_things,
    write_pfm,
)

SCENE = "TEST/A/0000"
POSE_FILE = f"camera_data/{SCENE}/camera_data.txt"


@pytest.fixture
def root(tmp_path):
    return write_flying_things(tmp_path, (SCENE,))


def test_read_flying_things_returns_both_views_of_each_scene(tmp_path):
    names = [
        sequence.name for sequence in read_flying_things(write_flying_things(tmp_path, frame_count=2), "test")
    ]
    assert names == [f"TEST/{scene}/{view}" for scene in ("A/0000", "C/0149") for view in ("left", "right")]


def test_sequence_has_exact_flow_and_labels_except_in_last_frame(root):
    for sequence in read_flying_things(root, "test"):
        assert (sequence.annotated_indices, sequence.frame_paths[0].name) == ([0, 1, 2], "0006.png")
        for index in sequence.annotated_indices:
            frame = StereoScene(0).render_frame(index, sequence.view)
            assert np.array_equal(sequence.read_flow(index), frame.flow.astype(np.float32))
            assert np.array_equal(sequence.read_ground_truth(index), frame.object_ids == MOVING_BALL_ID)
            assert sequence.read_ground_truth(index).any()


def test_read_flying_things_prefers_final_pass_and_accepts_webp(tmp_path):
    write_flying_things(tmp_path, (SCENE,), frame_count=2, frames_directory="frames_cleanpass")
    assert read_flying_things(tmp_path, "test")[0].render_pass == "clean"
    with pytest.raises(InputError, match="expected one of frames_finalpass/TEST, frames_finalpass_webp/TEST"):
        read_flying_things(tmp_path, "test", "final")
    write_flying_things(tmp_path, (SCENE,), frame_count=2, frames_directory="frames_finalpass_webp")
    assert read_flying_things(tmp_path, "test")[0].frame_paths[0].suffix == ".webp"
    assert read_flying_things(tmp_path, "test", "clean")[0].frame_paths[0].suffix == ".png"


def test_annotated_indices_exclude_frames_without_consecutive_poses(root):
    blocks = (root / POSE_FILE).read_text().split("\n\n")
    (root / POSE_FILE).write_text("\n\n".join(blocks[:1] + blocks[2:]), newline="\r\n")
    sequence = read_flying_things(root, "test")[1]
    assert sequence.annotated_indices == [2]
    assert np.array_equal(
        sequence.read_ground_truth(2), StereoScene(0).render_frame(2, "right").object_ids == MOVING_BALL_ID
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (POSE_FILE, None, "camera_data.txt: No such file"),
        (POSE_FILE, b"Frame 6\nL 1 0 0", "camera_data.txt: expected an invertible 4x4 pose"),
        (POSE_FILE, b"Frame 6\nL" + b" 0" * 16, "camera_data.txt: expected an invertible 4x4 pose"),
        (POSE_FILE, b"", "no scene has two consecutive frames"),
        (f"frames_finalpass/{SCENE}/left/0007.png", None, "frame 0007 is missing"),
        (f"object_index/{SCENE}/left/0008.pfm", None, "0008.pfm: file not found"),
        (
            f"disparity/{SCENE}/left/0006.pfm",
            b"Pf\n96 54\n-1.0\n1234",
            "0006.pfm: invalid or truncated PFM file",
        ),
        (f"disparity/{SCENE}/left/0006.pfm", b"Pf\n1 1\n-1.0\n1234", "0006.pfm: expected shape"),
    ],
)
def test_read_flying_things_reports_missing_or_corrupt_file(root, name, content, message):
    (root / name).unlink() if content is None else (root / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_flying_things(root, "test")[0].read_ground_truth(0)


def test_read_pfm_supports_both_byte_orders(tmp_path):
    values = np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    write_pfm(tmp_path / "little.pfm", values)
    (tmp_path / "big.pfm").write_bytes(b"PF \n3 2 \n1.0\n" + values[::-1].astype(">f4").tobytes())
    assert np.array_equal(read_pfm(tmp_path / "little.pfm"), values)
    assert np.array_equal(read_pfm(tmp_path / "big.pfm"), values)


def render_with_motion_mask(scene, time=1, view="left"):
    """Use float32 inputs, as in the dataset's files."""
    frame = scene.render_frame(time, view)
    maps = (values.astype(np.float32) for values in (frame.disparity, frame.disparity_change, frame.flow))
    return frame, compute_motion_mask(*maps, scene.get_pose(time, view), scene.get_pose(time + 1, view))


def test_stereo_scene_flow_and_disparity_match_its_images():
    scene = StereoScene(3, (192, 108))
    left = scene.render_frame(0, "left")
    grid = np.dstack(np.indices(left.object_ids.shape)[::-1])
    for target_view, shift in (((1, "left"), left.flow), ((0, "right"), left.disparity[..., None] * (-1, 0))):
        image = scene.render_frame(*target_view).image
        warped = cv2.remap(image, (grid + shift).astype(np.float32), None, cv2.INTER_LINEAR)
        for object_id in np.unique(left.object_ids):
            errors = [
                np.median(cv2.absdiff(candidate, left.image)[left.object_ids == object_id])
                for candidate in (warped, image)
            ]
            assert errors[0] <= 1 < errors[1]


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from(["left", "right"]))
def test_motion_mask_is_the_moving_ball_for_any_camera_motion(seed, time, view):
    frame, motion_mask = render_with_motion_mask(StereoScene(seed), time, view)
    assert np.abs(frame.flow[frame.object_ids == STATIC_BALL_ID]).max() > 0
    assert np.array_equal(motion_mask, frame.object_ids == MOVING_BALL_ID)


def test_motion_mask_includes_object_with_the_camera_velocity():
    scene = StereoScene(0)
    scene.angular_velocity, scene.velocity = np.zeros(3), scene.camera_velocity
    frame, motion_mask = render_with_motion_mask(scene)
    assert np.abs(frame.flow[frame.object_ids == MOVING_BALL_ID]).max() < 1e-9
    assert np.array_equal(motion_mask, frame.object_ids == MOVING_BALL_ID)


@pytest.mark.parametrize(("speed", "is_moving"), [(0, False), (0.002, False), (0.02, True)])
def test_motion_mask_thresholds_motion_along_the_optical_axis(speed, is_moving):
    frame, motion_mask = render_with_motion_mask(StereoScene(1, velocity=(0, speed, 0)))
    assert np.array_equal(motion_mask, is_moving & (frame.object_ids == MOVING_BALL_ID))


@pytest.mark.filterwarnings("error")
def test_motion_mask_excludes_non_finite_values():
    disparity = np.array([[0, np.nan, np.inf, 1]])
    motion_mask = compute_motion_mask(
        disparity, np.zeros((1, 4)), np.full((1, 4, 2), 5.0), np.eye(4), np.eye(4)
    )
    assert motion_mask.tolist() == [[False, False, False, True]]


def test_motion_mask_tolerates_disparity_noise_of_distant_points():
    """The dataset's sky has a disparity near 1.3, and a disparity change with an error of 0.0005."""
    sky_disparity, zero_flow = np.full((2, 960), 1.3), np.zeros((2, 960, 2))
    assert not compute_motion_mask(
        sky_disparity, np.full_like(sky_disparity, 0.005), zero_flow, np.eye(4), np.eye(4)
    ).any()
    assert compute_motion_mask(
        sky_disparity, np.full_like(sky_disparity, 0.05), zero_flow, np.eye(4), np.eye(4)
    ).all()


def test_label_objects_by_majority_labels_whole_objects():
    object_ids, motion_mask = (
        np.array([[3, 3, 3, 900, 900, 900]], np.float32),
        np.array([[1, 0, 1, 0, 1, 0]], bool),
    )
    assert label_objects_by_majority(motion_mask, object_ids).tolist() == [
        [True, True, True, False, False, False]
    ]
