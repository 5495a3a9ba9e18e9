/* Checking a caller's frame. */
#pragma once

#include "edgert.h"
#include "frames.h"

/* Finds every plane, and proves that it is long enough. */
edgert_status edgert_frame_read(const edgert_frame *given, frame *source, edgert_error *error);

static inline uint32_t upright_width(const frame *source) {
    return source->quarter_turns % 2 ? source->height : source->width;
}

static inline uint32_t upright_height(const frame *source) {
    return source->quarter_turns % 2 ? source->width : source->height;
}
