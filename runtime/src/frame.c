#include "frame.h"

#include "error.h"

_Static_assert((int)FRAME_YUYV == (int)EDGERT_YUYV && (int)MAX_FRAME_SIDE == (int)EDGERT_MAX_FRAME_SIDE, "they agree");

static size_t row_size(const edgert_frame *given, int plane) {
    size_t width = given->width, pairs = (width + 1) / 2;
    if (plane > 0) return given->format == EDGERT_NV12 ? 2 * pairs : pairs;
    return given->format == EDGERT_YUYV ? 4 * pairs : given->format <= EDGERT_BGR ? 3 * width : width;
}

/* A plane that is not given follows the one before it in the same buffer. */
static edgert_plane plane_after(edgert_plane before, uint32_t rows_before, bool halved, size_t row) {
    uint64_t skipped = (uint64_t)before.stride * rows_before;
    if (skipped > before.length) skipped = before.length;
    size_t stride = halved ? (before.stride + 1) / 2 : before.stride;
    return (edgert_plane){(const uint8_t *)before.data + skipped, stride < row ? row : stride,
                          before.length - (size_t)skipped};
}

edgert_status edgert_frame_read(const edgert_frame *given, frame *source, edgert_error *error) {
    if (!given || !given->planes[0].data || (unsigned)given->format > EDGERT_YUYV)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "The frame or its data is NULL, or its format is unknown.");
    if (given->width - 1 >= MAX_FRAME_SIDE || given->height - 1 >= MAX_FRAME_SIDE)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "The picture is %ux%u, and each side must be from 1 to %d.",
                           given->width, given->height, MAX_FRAME_SIDE);
    if (given->rotation % 90 != 0 || given->rotation > 270)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "The rotation is %u, not 0, 90, 180 or 270.", given->rotation);
    *source = (frame){
        (frame_format)given->format, given->full_range, given->width, given->height, given->rotation / 90, {0}, {0}};

    int count = given->format == EDGERT_YUV420 ? 3 : given->format == EDGERT_NV12 ? 2 : 1;
    edgert_plane plane = given->planes[0];
    uint32_t rows = given->height;
    for (int number = 0; number < count; number++) {
        size_t row = row_size(given, number);
        if (number > 0) {
            plane = given->planes[number].data ? given->planes[number]
                                               : plane_after(plane, rows, count == 3 && number == 1, row);
            rows = (given->height + 1) / 2;
        }
        if (plane.stride == 0) plane.stride = row;
        if (plane.stride < row || plane.stride > INT32_MAX)
            return edgert_fail(error, EDGERT_BAD_ARGUMENT, "Plane %d has a stride of %zu bytes, for rows of %zu.",
                               number, plane.stride, row);
        uint64_t needed = (uint64_t)plane.stride * (rows - 1) + row;
        if (plane.length < needed)
            return edgert_fail(error, EDGERT_BAD_ARGUMENT,
                               "The frame is too short for %ux%u: plane %d needs %llu bytes, and has %zu. Check its "
                               "size, format and stride.",
                               given->width, given->height, number, (unsigned long long)needed, plane.length);
        source->planes[number] = plane.data;
        source->strides[number] = plane.stride;
    }
    return EDGERT_OK;
}
