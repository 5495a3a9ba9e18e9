/* `edgert-run --frames`: raw frames in, and a line of JSON out for each. */
#pragma once

#include <edgert.h>

typedef struct stream_settings {
    const char *color;
    size_t stride, top; /* 0 for the default */
    uint32_t rotation;
    edgert_detect_options detection;
} stream_settings;

/* Returns at the end of standard input. `size` is text such as "640x480". */
void answer_frames(edgert_model *model, const char *size, const stream_settings *settings);
