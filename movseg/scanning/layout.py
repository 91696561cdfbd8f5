"""The names of an event's thumbnails within its input's output directory."""

THUMBNAIL_GLOB = "thumbnails/event-*.jpg"


def get_thumbnail_name(event_id: int) -> str:
    return f"thumbnails/event-{event_id:04d}.jpg"


def get_strip_name(event_id: int) -> str:
    return f"thumbnails/event-{event_id:04d}-strip.jpg"
