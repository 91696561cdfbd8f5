"""Moving object segmentation: frames in, one mask per frame out.

Start at `pipeline.py`. The keyframe model's steps, in order:

1. `preprocessing`: resize each frame to a pyramid and normalize its brightness.
2. `deduplication`: group consecutive frames that do not differ.
3. `flow_estimation`, `shot_detection`: estimate flow between groups, and find shot boundaries.
4. `keyframes`: select keyframes (`is_keyframe_due`), and encode their appearance and `motion` features.
5. `temporal`: apply temporal attention and the ConvGRU to the keyframes, and estimate the `background`.
6. `decoding`: decode logits for every frame, within the rectangles from `cropping`.
7. `refiners`: align the logits with the image's edges.
8. `masks`: apply the threshold, and group the foreground into `instances`.

`online` schedules steps 2 to 6 without look-ahead, and `two_stream` replaces steps 1 to 6.

To find out why a mask is empty, set the logger `movseg.segmentation` to DEBUG. Steps 6 and 8 then log each
frame's peak probability before and after refinement, its role (keyframe, duplicate, shot start) and the
threshold.
"""
