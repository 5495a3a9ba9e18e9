/* Pillow filters along the upright rows, clamps to bytes, and then filters down the columns. A bicubic filter
 * overshoots, so that order shows in the result, and is kept here.
 *
 * Both passes are weighted sums of whole vectors. For the first, a band of LANES rows is transposed, so that each of
 * its columns is a `line`. LANES of the results make a block, which is transposed back into a line for each row.
 *
 * An item is a row of the canvas, or a band of them. Both axes are walked in the order that the frame stores them,
 * which for a turned one may be backwards on the canvas. Where Pillow takes the columns first, rows and columns swap
 * names throughout.
 */
#include "frame_pixels.h"
#include "resize_filter.h"

enum {
    TILE = 2048 / LANES,                   /* columns that are read at a time, which stay in the nearest cache */
    MAX_LINES = MAX_FRAME_SIDE + 2 * TILE, /* a filter that spans a whole side, and what is read ahead */
};

/* A bilinear filter does not overshoot, so its order is free. It can reduce the height as each band is read, which
 * leaves fewer rows to transpose, and the second pass a mere copy. AVX2 transposes too quickly to gain by that. */
enum { SHRINKING_PAYS = LANES == 16, MIN_SHRINK = 2, MAX_SHRINK = 8 };

typedef struct shrinker {
    axis down;
    int count; /* of the band's rows that are on the canvas */
    window windows[LANES];
    int16_t weights[LANES][2 * MAX_SHRINK + 2 + WEIGHTS_SLACK];
    uint8_t converted[MAX_SHRINK * (LANES + 2) * TILE * 3];
} shrinker;

/* The start of a thread's scratch, which its next call carries on with. */
typedef struct resizer {
    int32_t next_row; /* -1 before the first call */
    frame source;     /* BGR passes for RGB... */
    bool swapped;     /* ...until the last store */
    bool sideways;    /* whether rows are stored as columns */
    bool right_to_left;
    axis across, down;
    int width;
    uint8_t *first_row;
    ptrdiff_t row_stride, pixel_stride;
    window *windows; /* for each column of the canvas */
    int16_t *row_weights;
    line *columns;         /* of the band */
    line *rows;            /* after the first pass: `capacity` for each block */
    uint8_t *finished_row; /* with room for a block on either side */
    int capacity;
    span held_rows;
    bool shrinks;
    shrinker early;
    _Alignas(64) uint8_t tile[LANES * TILE * 3];
    uint8_t block[LANES * LANES * 3]; /* a column after another */
} resizer;

static size_t whole_lines(size_t size) { return (size + sizeof(line) - 1) / sizeof(line); }

size_t edgert_frame_scratch(uint32_t width, uint32_t height) {
    /* Filters overlap four deep, and a row's may span a side. The warp needs less than the lines alone. */
    size_t side = width > height ? width : height, weights = 5 * MAX_FRAME_SIDE + 6 * side + WEIGHTS_SLACK;
    size_t tables =
        whole_lines(sizeof(resizer) + side * sizeof(window) + weights * sizeof(int16_t) + 3 * (side + 2 * LANES));
    return (tables + 2 * MAX_LINES) * sizeof(line);
}

typedef struct view {
    const uint8_t *rgb;
    size_t stride;
} view;

/* An area as RGB, converted into `room` unless the frame has it. Whatever lies past the frame's edge is arbitrary. */
static view view_of(const frame *source, area wanted, uint8_t *room) {
    area part = {wanted.x, wanted.y, smaller(wanted.width, (int)source->width - wanted.x),
                 smaller(wanted.height, (int)source->height - wanted.y)};
    if (source->format == FRAME_RGB && part.width == wanted.width && part.height == wanted.height)
        return (view){source->planes[0] + (size_t)part.y * source->strides[0] + 3 * part.x, source->strides[0]};
    edgert_frame_convert(source, part, room, 3 * (size_t)wanted.width);
    return (view){room, 3 * (size_t)wanted.width};
}

static void plan_shrinking(shrinker *self, int top, int end) {
    self->count = end - top;
    for (int row = 0; row < self->count; row++)
        self->windows[row] = edgert_filter_window(&self->down, top + row, self->weights[row]);
}

/* Some columns of the band that was planned last. */
INLINE view shrink(shrinker *self, const frame *source, int first, int count, uint8_t *room) {
    int top = self->windows[0].first, end = self->windows[self->count - 1].end;
    view from = view_of(source, (area){first, top, count, end - top}, self->converted);
    pixels *to = (pixels *)room;
    for (int row = 0; row < self->count; row++) {
        window taps = self->windows[row];
        const uint8_t *rgb = from.rgb + (size_t)(taps.first - top) * from.stride, *rgb_end = rgb + 3 * count;
        for (; rgb < rgb_end; rgb += 3 * LANES) *to++ = filter_rgb(rgb, from.stride, taps);
    }
    return (view){room, 3 * (size_t)count};
}

/* Makes lines of a multiple of LANES columns of the band. */
VECTORISED static void read_columns(resizer *self, int first, int count, line *lines) {
    int top = self->held_rows.end;
    area wanted = self->sideways ? (area){top, first, LANES, count} : (area){first, top, count, LANES};
    view from = SHRINKING_PAYS && self->shrinks ? shrink(&self->early, &self->source, first, count, self->tile)
                                                : view_of(&self->source, wanted, self->tile);
    if (!self->sideways) {
        edgert_transpose(from.rgb, from.stride, count, lines);
        return;
    }
    for (; count > 0; count--, from.rgb += from.stride) {
        pixels column = load_pixels(from.rgb);
        *lines++ = line_of(column.channels[0], column.channels[1], column.channels[2]);
    }
}

/* Drops the lines before `first` from each of `count` buffers, `capacity` apart. Reading starts at an even line, as
 * chroma samples do. */
static void advance(span *held, int first, line *lines, int count, int capacity) {
    first &= ~1;
    if (first <= held->first) return;
    for (; first < held->end && count-- > 0; lines += capacity)
        memmove(lines, lines + (first - held->first), (size_t)(held->end - first) * sizeof(line));
    *held = (span){first, larger(first, held->end)};
}

/* Reads on until the band's columns include those of one result. */
static span columns_for(resizer *self, span held, int result, int last_result) {
    advance(&held, reach_of(&self->across, result).first, self->columns, 1, 0);
    int needed_end = reach_of(&self->across, last_result).end;
    while (held.end < self->windows[result].end) {
        int count = smaller(TILE, divide_up(needed_end - held.end, LANES) * LANES);
        read_columns(self, held.end, count, self->columns + (held.end - held.first));
        held.end += count;
    }
    return held;
}

/* The first pass over the next band, for some columns of the canvas. */
VECTORISED static void filter_band(resizer *self, span results) {
    line *rows = self->rows + (self->held_rows.end - self->held_rows.first);
    const line *columns = self->columns;
    const window *windows = self->windows;
    int extra_bits = self->across.extra_bits;
    span held = {-1, -1};
    if (SHRINKING_PAYS && self->shrinks)
        plan_shrinking(&self->early, self->held_rows.end, smaller(self->held_rows.end + LANES, self->down.extent));
    for (int left = results.first; left < results.end; left += LANES, rows += self->capacity) {
        uint8_t *to = self->block;
        ptrdiff_t step = 3 * LANES;
        if (self->right_to_left) to += step * (LANES - 1), step = -step;
        const window *taps = windows + left, *end = windows + smaller(left + LANES, results.end);
        while (taps < end) {
            if (held.end < taps->end) held = columns_for(self, held, (int)(taps - windows), results.end - 1);
            for (; taps < end && taps->end <= held.end; taps++, to += step) {
                pixels result = filter(columns + (taps->first - held.first), *taps, extra_bits);
                store_pixels(to, result.channels[0], result.channels[1], result.channels[2]);
            }
        }
        edgert_transpose(self->block, 3 * LANES, LANES, rows);
    }
    self->held_rows.end += LANES;
}

static void scatter(const uint8_t *rgb, int count, uint8_t *to, ptrdiff_t stride) {
    for (int x = 0; x < count; x++) memcpy(to + x * stride, rgb + 3 * x, 3);
}

/* Some columns of one row of the canvas. */
VECTORISED static void filter_row(resizer *self, int y, span results) {
    window taps = edgert_filter_window(&self->down, y, self->row_weights);
    span *held = &self->held_rows;
    int capacity = self->capacity, extra_bits = self->down.extra_bits;
    if (held->end < taps.end) {
        advance(held, reach_of(&self->down, y).first, self->rows, divide_up(results.end - results.first, LANES),
                capacity);
        while (held->end < taps.end) filter_band(self, results);
    }
    const line *rows = self->rows + (taps.first - held->first);
    int width = results.end - results.first, left = self->right_to_left ? self->width - results.end : results.first;
    uint8_t *place = self->first_row + y * self->row_stride + left * self->pixel_stride;
    uint8_t *to = self->finished_row;
    ptrdiff_t step = 3 * LANES;
    bool swapped = self->swapped;
    if (self->right_to_left) to += 3 * (width - LANES), step = -step;
    for (int x = 0; x < width; x += LANES, rows += capacity, to += step) {
        pixels result = filter(rows, taps, extra_bits);
        store_pixels(to, swapped ? result.channels[2] : result.channels[0], result.channels[1],
                     swapped ? result.channels[0] : result.channels[2]);
    }
    if (self->pixel_stride == 3) memcpy(place, self->finished_row, 3 * (size_t)width);
    else scatter(self->finished_row, width, place, self->pixel_stride);
}

/* Since version 13, Pillow takes the columns first if the height shrinks by more than twice as much as the width. */
static bool takes_columns_first(const resize_job *job) {
    int narrower = upright_extent(&job->source, 0) - (int)job->target.width;
    int shorter = upright_extent(&job->source, 1) - (int)job->target.height;
    return job->bicubic && shorter > 0 && shorter > 2 * narrower;
}

static bool shrinks_early(const resize_job *job) {
    double step = (job->bottom - job->top) / job->target.height;
    return SHRINKING_PAYS && !job->bicubic && !is_sideways(&job->source) && step >= (double)MIN_SHRINK &&
           step <= (double)MAX_SHRINK;
}

SETUP static void prepare(resizer *self, const resize_job *job) {
    const frame *source = &job->source;
    const canvas *target = &job->target;
    /* These are by the upright x and y. */
    double starts[] = {job->left, job->top}, ends[] = {job->right, job->bottom};
    int sizes[] = {(int)target->width, (int)target->height};
    ptrdiff_t strides[] = {3, (ptrdiff_t)target->stride};
    int across = takes_columns_first(job), down = !across;
    for (int side = 0; side < 2; side++) {
        axis *along = side == across ? &self->across : &self->down;
        *along = edgert_filter_axis(starts[side], ends[side], upright_extent(source, side), sizes[side], job->bicubic);
        if (is_reversed(source, side)) mirror(along, sizes[side]);
    }
    self->source = *source;
    self->swapped = source->format == FRAME_BGR;
    if (self->swapped) self->source.format = FRAME_RGB;
    self->sideways = is_sideways(source) != across;
    self->shrinks = shrinks_early(job);
    if (self->shrinks) {
        self->early.down = self->down;
        self->down = edgert_filter_axis(0, sizes[down], sizes[down], sizes[down], false);
    }
    self->right_to_left = is_reversed(source, across);
    self->width = sizes[across];
    self->pixel_stride = strides[across];
    self->row_stride = is_reversed(source, down) ? -strides[down] : strides[down];
    self->first_row = target->rgb + (is_reversed(source, down) ? (sizes[down] - 1) * strides[down] : 0);

    self->windows = (window *)(self + 1);
    int16_t *weights = (int16_t *)(self->windows + self->width);
    for (int x = 0; x < self->width; x++, weights += self->across.max_taps)
        self->windows[x] = edgert_filter_window(&self->across, x, weights);
    self->row_weights = weights;
    weights += self->down.max_taps + WEIGHTS_SLACK;
    self->finished_row = (uint8_t *)weights + 3 * LANES;
    self->columns =
        (line *)self + whole_lines((size_t)(self->finished_row + 3 * (self->width + LANES) - (uint8_t *)self));
    self->rows = self->columns + self->across.max_taps + TILE;
    self->capacity = self->down.max_taps + LANES;
}

static bool only_converts(const resize_job *job) {
    return job->source.quarter_turns % 4 == 0 && job->left == (int)job->left && job->top == (int)job->top &&
           job->right - job->left == job->target.width && job->bottom - job->top == job->target.height;
}

static int row_count(const resize_job *job) {
    return (int)(takes_columns_first(job) && !only_converts(job) ? job->target.width : job->target.height);
}

/* Rows that are shrunk early come a whole band at a time. */
static int rows_an_item(const resize_job *job) { return shrinks_early(job) ? LANES : 1; }

uint32_t edgert_resize_items(const resize_job *job) { return (uint32_t)divide_up(row_count(job), rows_an_item(job)); }

void edgert_resize(void *const *arguments, int32_t begin, int32_t end, void *scratch) {
    const resize_job *job = arguments[0];
    const canvas *target = &job->target;
    if (only_converts(job)) {
        area part = {(int)job->left, (int)job->top + begin, (int)target->width, end - begin};
        edgert_frame_convert(&job->source, part, target->rgb + (size_t)begin * target->stride, target->stride);
        return;
    }
    begin *= rows_an_item(job);
    end = smaller(end * rows_an_item(job), row_count(job));
    resizer *self = scratch;
    if (self->next_row < 0) prepare(self, job);
    /* The rows of all blocks fit at once, unless a filter is thousands of rows long. */
    int width = self->width, at_once = MAX_LINES / self->capacity * LANES;
    for (int left = 0; left < width; left += at_once) {
        if (begin != self->next_row || at_once < width) self->held_rows = (span){-1, -1};
        for (int y = begin; y < end; y++) filter_row(self, y, (span){left, smaller(left + at_once, width)});
    }
    self->next_row = end;
}
