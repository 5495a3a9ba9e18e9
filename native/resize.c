/* Pillow filters along the upright rows, clamps to bytes, and then filters down the columns. A bicubic filter
 * overshoots, so that order shows in the result, and is kept here.
 *
 * Both passes are weighted sums of whole vectors. For the first, a band of LANES rows is transposed, so that each of
 * its columns is a `line`. LANES of the results make a block, which is transposed back into a line for each row.
 * An item is a row of the canvas. Where Pillow takes the columns first, rows and columns swap names throughout.
 */
#include "frame_pixels.h"
#include "resize_filter.h"

enum {
    TILE = 4 * LANES,                       /* columns of a band that are converted at a time */
    MAX_LINES = MAX_FRAME_SIDE + 4 * LANES, /* a whole side, and what whole vectors add to it */
};

/* The start of a thread's scratch, which its next call carries on with. */
typedef struct resizer {
    int32_t next_row; /* of the canvas; -1 before the first call */
    frame source;     /* BGR passes for RGB, until the last store */
    bool swapped;     /* whether red and blue have changed places by then */
    bool sideways;    /* whether rows are stored as columns */
    bool across_reversed, down_reversed;
    axis across, down;
    uint8_t *rgb;
    int width;
    size_t row_stride, pixel_stride;
    window *windows; /* for each column of the canvas */
    int16_t *row_weights;
    line *columns; /* of the band, for one block */
    line *rows;    /* after the first pass: `capacity` for each block */
    int capacity;
    span held_rows;
    _Alignas(64) uint8_t tile[LANES * TILE * 3];
    pixels block[LANES];
} resizer;

static size_t whole_lines(size_t size) { return (size + sizeof(line) - 1) / sizeof(line); }

size_t edgert_frame_scratch(uint32_t width, uint32_t height) {
    width = width > height ? width : height;
    /* Filters overlap at most four deep. The warp needs less than this. */
    size_t weights = 5 * MAX_FRAME_SIDE + (width + 1) * (6 + WEIGHTS_SLACK);
    size_t tables = whole_lines(sizeof(resizer) + width * sizeof(window) + weights * sizeof(int16_t));
    return (tables + 2 * MAX_LINES) * sizeof(line);
}

/* Turns 16 bytes from each of LANES rows into 16 channels of lines, `step` apart. Pairs of bytes are moved as words. */
VECTORISED static void transpose(const uint8_t *from, ptrdiff_t stride, word_pair *to, ptrdiff_t step) {
    for (int half = 0; half < 2; half++) {
        words rows[8], mixed[8];
        UNROLLED for (int row = 0; row < 8; row++) {
            rows[row] = (words)(load_apart(from + (8 * half + row) * stride, 16 * stride) ^ 128);
        }
        UNROLLED for (int round = 0; round < 3; round++) {
            UNROLLED for (int row = 0; row < 4; row++) {
                word_pair both = interleave(rows[row], rows[row + 4]);
                mixed[2 * row] = both.low, mixed[2 * row + 1] = both.high;
            }
            UNROLLED for (int row = 0; row < 8; row++) rows[row] = mixed[row];
        }
        char *place = (char *)(half ? &to->high : &to->low);
        UNROLLED for (int pair = 0; pair < 8; pair++) {
            *(words *)(place + 2 * pair * step * (ptrdiff_t)sizeof *to) = widen_even((bytes)rows[pair]);
            *(words *)(place + (2 * pair + 1) * step * (ptrdiff_t)sizeof *to) = widen_odd((bytes)rows[pair]);
        }
    }
}

/* The stored position of upright lines. */
static span as_stored(span upright, const axis *along, bool reversed) {
    return reversed ? (span){along->extent - upright.end, along->extent - upright.first} : upright;
}

/* Rows of RGB. Those of an area's pixels that lie outside the frame are arbitrary. */
typedef struct view {
    const uint8_t *rgb;
    ptrdiff_t stride;
} view;

static view view_of(resizer *self, span xs, span ys) {
    const frame *source = &self->source;
    int x = larger(xs.first, 0), y = larger(ys.first, 0);
    area part = {x, y, smaller(xs.end, (int)source->width) - x, smaller(ys.end, (int)source->height) - y};
    if (source->format == FRAME_RGB && part.width == xs.end - xs.first && part.height == ys.end - ys.first)
        return (view){source->planes[0] + (size_t)y * source->strides[0] + 3 * x, (ptrdiff_t)source->strides[0]};
    int stride = 3 * (xs.end - xs.first);
    edgert_frame_convert(source, part, self->tile + (y - ys.first) * stride + 3 * (x - xs.first), (size_t)stride);
    return (view){self->tile, stride};
}

/* Makes lines of a multiple of LANES columns of the band. Where the frame's rows are read backwards, so are the
 * channels. A sideways frame's rows are such lines already, though with the channels mixed and perhaps backwards. */
VECTORISED static void read_columns(resizer *self, span columns, int top, line *lines) {
    span xs = as_stored(columns, &self->across, self->across_reversed);
    span ys = as_stored((span){top, top + LANES}, &self->down, self->down_reversed);
    int count = columns.end - columns.first;
    if (self->sideways) {
        view rows = view_of(self, ys, xs);
        for (int row = 0; row < count; row++) {
            line *column = &lines[self->across_reversed ? count - 1 - row : row];
            UNROLLED for (int part = 0; part < 3; part++) {
                column->channels[part] = widen(load(rows.rgb + row * rows.stride + part * LANES) ^ 128);
            }
        }
        return;
    }
    view rows = view_of(self, xs, ys);
    if (self->down_reversed) rows = (view){rows.rgb + (LANES - 1) * rows.stride, -rows.stride};
    word_pair *channels = (word_pair *)lines;
    for (int at = 0; at < 3 * count; at += 16) {
        if (self->across_reversed) transpose(rows.rgb + at, rows.stride, channels + 3 * count - 1 - at, -1);
        else transpose(rows.rgb + at, rows.stride, channels + at, 1);
    }
}

/* Makes a line of each row of the block. */
static void write_rows(const resizer *self, line *lines) {
    word_pair *channels = (word_pair *)lines;
    for (int at = 0; at < 3 * LANES; at += 16) {
        const uint8_t *from = (const uint8_t *)self->block + at;
        if (!self->sideways) transpose(from, sizeof(pixels), channels + at % LANES * 3 + at / LANES, 3);
        else if (self->down_reversed) transpose(from, sizeof(pixels), channels + 3 * LANES - 1 - at, -1);
        else transpose(from, sizeof(pixels), channels + at, 1);
    }
}

/* Where to start reading for `first`, so that vectors and pairs of rows start where chroma samples do. */
static int at_chroma(int first, const axis *along, bool reversed) {
    return first - (reversed ? along->extent - first : first) % 2;
}

/* Drops the lines before `first` from each of `count` buffers, `capacity` apart. */
static void advance(span *held, int first, line *lines, int count, int capacity) {
    if (first <= held->first) return;
    for (; first < held->end && count-- > 0; lines += capacity)
        memmove(lines, lines + (first - held->first), (size_t)(held->end - first) * sizeof(line));
    *held = (span){first, larger(first, held->end)};
}

/* The first pass over the next band, for some columns of the canvas. */
VECTORISED static void filter_band(resizer *self, span results) {
    line *rows = self->rows + (self->held_rows.end - self->held_rows.first);
    span held = {-1, -1};
    for (int left = results.first; left < results.end; left += LANES, rows += self->capacity) {
        const window *windows = self->windows + left;
        int count = smaller(LANES, results.end - left);
        int first = reach_of(&self->across, left).first;
        int end = reach_of(&self->across, left + count - 1).end;
        advance(&held, at_chroma(first, &self->across, self->across_reversed), self->columns, 1, 0);
        while (held.end < end) {
            int more = smaller(TILE, divide_up(end - held.end, LANES) * LANES);
            read_columns(self, (span){held.end, held.end + more}, self->held_rows.end,
                         self->columns + (held.end - held.first));
            held.end += more;
        }
        const line *columns = self->columns;
        int extra_bits = self->across.extra_bits;
        for (int x = 0; x < count; x++)
            self->block[x] = filter(columns + (windows[x].first - held.first), &windows[x], extra_bits);
        write_rows(self, rows);
    }
    self->held_rows.end += LANES;
}

/* Some columns of one row of the canvas. */
VECTORISED static void filter_row(resizer *self, int y, span results) {
    window taps = edgert_filter_window(&self->down, y, self->row_weights);
    span *held = &self->held_rows;
    if (held->end < taps.first + taps.taps) {
        int first = at_chroma(reach_of(&self->down, y).first, &self->down, self->down_reversed);
        advance(held, first, self->rows, divide_up(results.end - results.first, LANES), self->capacity);
        while (held->end < taps.first + taps.taps) filter_band(self, results);
    }
    const line *rows = self->rows + (taps.first - held->first);
    int capacity = self->capacity, extra_bits = self->down.extra_bits;
    bool swapped = self->swapped;
    uint8_t *rgb = self->rgb + (size_t)y * self->row_stride;
    size_t pixel_stride = self->pixel_stride;
    int last_in_place = pixel_stride == 3 ? results.end - LANES : -1;
    for (int x = results.first; x < results.end; x += LANES, rows += capacity) {
        pixels result = filter(rows, &taps, extra_bits);
        uint8_t *to = x <= last_in_place ? rgb + 3 * x : self->tile;
        if (swapped) store_pixels(to, result.channels[2], result.channels[1], result.channels[0]);
        else store_pixels(to, result.channels[0], result.channels[1], result.channels[2]);
        if (x <= last_in_place) continue;
        for (int at = x; at < smaller(x + LANES, results.end); at++, to += 3)
            memcpy(rgb + (size_t)at * pixel_stride, to, 3);
    }
}

/* Since version 13, Pillow takes the columns first if the height shrinks by more than twice as much as the width. */
static bool takes_columns_first(const resize_job *job) {
    const frame *source = &job->source;
    int stored[] = {(int)source->width, (int)source->height};
    int narrower = stored[is_sideways(source)] - (int)job->target.width;
    int shorter = stored[!is_sideways(source)] - (int)job->target.height;
    return job->bicubic && shorter > 0 && shorter > 2 * narrower;
}

static void prepare(resizer *self, const resize_job *job) {
    const frame *source = &job->source;
    const canvas *target = &job->target;
    bool swap = takes_columns_first(job), sideways = is_sideways(source);
    int stored[] = {(int)source->width, (int)source->height}, width = (int)(swap ? target->height : target->width);
    *(swap ? &self->down : &self->across) =
        edgert_filter_axis(job->left, job->right, stored[sideways], (int)target->width, job->bicubic);
    *(swap ? &self->across : &self->down) =
        edgert_filter_axis(job->top, job->bottom, stored[!sideways], (int)target->height, job->bicubic);
    self->sideways = sideways != swap;
    self->across_reversed = swap ? reverses_y(source) : reverses_x(source);
    self->down_reversed = swap ? reverses_x(source) : reverses_y(source);
    self->source = *source;
    if (source->format == FRAME_BGR) self->source.format = FRAME_RGB;
    self->swapped = (source->format == FRAME_BGR) != (self->sideways ? self->down_reversed : self->across_reversed);
    self->rgb = target->rgb;
    self->width = width;
    self->row_stride = swap ? 3 : target->stride;
    self->pixel_stride = swap ? target->stride : 3;

    self->windows = (window *)(self + 1);
    int16_t *weights = (int16_t *)(self->windows + width);
    for (int x = 0; x < width; x++, weights += self->across.max_taps)
        self->windows[x] = edgert_filter_window(&self->across, x, weights);
    self->row_weights = weights;
    weights += self->down.max_taps + WEIGHTS_SLACK;
    self->columns = (line *)self + whole_lines((size_t)((char *)weights - (char *)self));
    int block_columns = (int)(self->across.step * (double)LANES) + self->across.max_taps;
    self->rows = self->columns + smaller(block_columns, self->across.extent) + 2 * LANES;
    self->capacity = self->down.max_taps + LANES + 1;
}

static bool only_converts(const resize_job *job) {
    return job->source.quarter_turns % 4 == 0 && job->left == (int)job->left && job->top == (int)job->top &&
           job->right - job->left == job->target.width && job->bottom - job->top == job->target.height;
}

uint32_t edgert_resize_items(const resize_job *job) {
    return takes_columns_first(job) && !only_converts(job) ? job->target.width : job->target.height;
}

void edgert_resize(void *const *arguments, int32_t begin, int32_t end, void *scratch) {
    const resize_job *job = arguments[0];
    const canvas *target = &job->target;
    if (only_converts(job)) {
        area part = {(int)job->left, (int)job->top + begin, (int)target->width, end - begin};
        edgert_frame_convert(&job->source, part, target->rgb + (size_t)begin * target->stride, target->stride);
        return;
    }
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
