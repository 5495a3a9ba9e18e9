/* Bilinear samples of a grid of cells. A cell is a pixel, or, for a step of 2 or more, the average of a square of them.
 * An item is a tile of the canvas. It works out the cells that it needs, its patch, and then samples those.
 *
 * A turned frame is sampled as it is stored, with the origin and the step turned instead.
 */
#include "frame_pixels.h"
#include "vectors.h"

enum {
    TILE = 28,                               /* a quarter of a face's side */
    PATCH_SIDE = 3 * TILE,                   /* a tile's diagonal, at less than 2 cells a step, and the next cells */
    PATCH_STRIDE = 3 * (PATCH_SIDE + LANES), /* converting whole vectors is quickest */
    BAND = 16,                               /* rows of pixels that are added up at a time */
    ONE = 1 << 16,                           /* a cell, in fixed point */
};

typedef uint8_t byte_quad __attribute__((vector_size(4)));
typedef uint8_t two_pixels __attribute__((vector_size(8)));
typedef uint16_t two_wide_pixels __attribute__((vector_size(16)));
typedef uint16_t wide_pixel __attribute__((vector_size(8)));
typedef int32_t pixel_sum __attribute__((vector_size(16)));
typedef float float_pixel __attribute__((vector_size(16)));

/* One of the stored frame's axes. */
typedef struct grid_axis {
    int extent, cells;
    double cell_size, start;            /* in pixels; the first cell and the last may reach past the frame */
    double origin, per_column, per_row; /* in cells, whose centres are at halves */
} grid_axis;

typedef struct workspace {
    int32_t executors_word;
    _Alignas(64) uint8_t patch[(PATCH_SIDE + 1) * PATCH_STRIDE];
    float_pixel totals[PATCH_SIDE];
    int edges[PATCH_SIDE + 1];
    _Alignas(64) uint16_t band[]; /* the sums of its columns, and then its RGB */
} workspace;

static double magnitude(double value) { return __builtin_fabs(value); }

/* Rounds down. NaN gives `low`. */
static int clamp(double value, int low, int high) {
    return value >= high ? high : value > low ? (int)(value - low) + low : low;
}

/* Blocks are laid from the corner of the pixels that are read, as they were when the embeddings in users' galleries
 * were made. Laid otherwise, they would give a slightly different embedding. */
static grid_axis upright_axis(int extent, double origin, double per_column, double per_row, double step,
                              const canvas *target) {
    double corner = origin + 0.5 - 0.5 * (per_column + per_row), cell_size = step;
    if (per_column < 0) corner += per_column * target->width;
    if (per_row < 0) corner += per_row * target->height;
    int first_pixel = clamp(corner - step - 2, 0, extent - 1), start = 0;
    if (step <= (double)MAX_FRAME_SIDE) {
        int side = larger((int)step, 1);
        start = first_pixel - divide_up(first_pixel, side) * side;
        cell_size = side;
    }
    int cells = clamp((extent - 1 - start) / cell_size, 0, extent) + 1;
    return (grid_axis){extent,
                       cells,
                       cell_size,
                       start,
                       (origin + 0.5 - start) / cell_size,
                       per_column / cell_size,
                       per_row / cell_size};
}

static grid_axis reversed(grid_axis along) {
    double start = along.extent - along.start - along.cells * along.cell_size;
    return (grid_axis){along.extent,      along.cells,   along.cell_size, start, along.cells - along.origin,
                       -along.per_column, -along.per_row};
}

/* The length of a step, or, where one cell would hold any frame, something near it that cannot overflow. */
static double length_of(double x, double y) {
    double length = magnitude(x) > magnitude(y) ? magnitude(x) : magnitude(y), square = x * x + y * y;
    if (length > (double)MAX_FRAME_SIDE || square == 0) return length;
    for (int round = 0; round < 6; round++)
        length = (length + square / length) / 2; /* Heron's method: there is no libm */
    return length;
}

/* The first pixel of a cell. */
static int edge_of(const grid_axis *along, int cell) {
    return cell == along->cells ? along->extent : clamp(along->start + cell * along->cell_size, 0, along->extent);
}

/* Widens an area to whole vectors where the frame has room, and converts it. Returns where its first pixel went. */
static uint8_t *convert_around(const frame *source, area part, uint8_t *rgb, size_t stride) {
    int x = part.x - part.x % 2, width = divide_up(part.x + part.width - x, LANES) * LANES;
    edgert_frame_convert(source, (area){x, part.y, smaller(width, (int)source->width - x), part.height}, rgb, stride);
    return rgb + 3 * (part.x - x);
}

/* Adds each cell's pixels in some rows to its total. */
VECTORISED static void add_band(const frame *source, area part, int cells, workspace *space) {
    size_t stride = 3 * LANES * (size_t)(part.width / LANES + 2);
    uint16_t *sums = space->band;
    const uint8_t *rgb = convert_around(source, part, (uint8_t *)(sums + stride), stride);
    for (int at = 0; at < 3 * part.width; at += LANES) {
        unsigned_words low = {0}, high = {0};
        for (int row = 0; row < part.height; row++) {
            const uint8_t *from = rgb + (size_t)row * stride + at;
            low += (unsigned_words)load_widened(from) >> 8;
            high += (unsigned_words)load_widened(from + LANES / 2) >> 8;
        }
        memcpy(sums + at, &low, sizeof low);
        memcpy(sums + at + LANES / 2, &high, sizeof high);
    }
    for (int cell = 0; cell < cells; cell++) {
        pixel_sum total = {0};
        for (int x = space->edges[cell]; x < space->edges[cell + 1]; x++, sums += 3) {
            wide_pixel column;
            memcpy(&column, sums, sizeof column);
            total += __builtin_convertvector(column, pixel_sum);
        }
        space->totals[cell] += __builtin_convertvector(total, float_pixel);
    }
}

VECTORISED static void average_cells(const frame *source, const grid_axis grid[2], span xs, span ys, workspace *space) {
    int cells = xs.end - xs.first, *edges = space->edges;
    for (int cell = 0; cell <= cells; cell++) edges[cell] = edge_of(&grid[0], xs.first + cell);
    for (int row = ys.first; row < ys.end; row++) {
        int top = edge_of(&grid[1], row), bottom = edge_of(&grid[1], row + 1);
        memset(space->totals, 0, (size_t)cells * sizeof *space->totals);
        for (int y = top; y < bottom; y += BAND)
            add_band(source, (area){edges[0], y, edges[cells] - edges[0], smaller(BAND, bottom - y)}, cells, space);
        uint8_t *to = space->patch + (row - ys.first) * PATCH_STRIDE;
        for (int cell = 0; cell < cells; cell++) {
            float share = 1 / ((float)(edges[cell + 1] - edges[cell]) * (float)(bottom - top));
            pixel_sum average = __builtin_convertvector(space->totals[cell] * share + 0.5f, pixel_sum);
            byte_quad rgb = __builtin_convertvector(__builtin_convertvector(average, wide_pixel), byte_quad);
            memcpy(to + 3 * cell, &rgb, sizeof rgb);
        }
    }
}

/* A tile's samples along one axis, in fixed point from the centre of its patch's first cell. */
typedef struct walk {
    span cells;
    int32_t origin, per_column, per_row;
    int32_t last; /* the last cell's centre */
} walk;

static int32_t fixed(double cells) { return (int32_t)(cells * (double)ONE); }

/* Returns false if all the samples are outside the grid. */
static bool plan_walk(const grid_axis *along, area tile, walk *planned) {
    double origin = along->origin + tile.x * along->per_column + tile.y * along->per_row;
    double across = (tile.width - 1) * along->per_column, down = (tile.height - 1) * along->per_row;
    double middle = origin + (across + down) / 2, radius = (magnitude(across) + magnitude(down)) / 2;
    if (middle + radius < 0 || middle - radius >= along->cells) return false;
    int first = clamp(middle - radius - 0.5, 0, along->cells - 1),
        last = clamp(middle + radius + 0.5, 0, along->cells - 1);
    *planned = (walk){{first, last + 1},
                      fixed(origin - first - 0.5),
                      fixed(along->per_column),
                      fixed(along->per_row),
                      (last - first) * ONE};
    return true;
}

/* From `a` towards `b`, by 256ths. */
INLINE two_wide_pixels mix(two_wide_pixels a, two_wide_pixels b, uint16_t share) {
    return ((a << 8) + (b - a) * share + 128) >> 8;
}

INLINE two_wide_pixels load_two(const uint8_t *from) {
    two_pixels loaded;
    memcpy(&loaded, from, sizeof loaded);
    return __builtin_convertvector(loaded, two_wide_pixels);
}

/* The grid ends half a cell past its outer centres. Up to there the outer cells' colour holds, and beyond is black. */
VECTORISED static void sample_row(const uint8_t *patch, walk xs, walk ys, int row, int width, uint8_t *rgb) {
    uint8_t samples[3 * TILE + sizeof(two_pixels)];
    int32_t x = xs.origin + row * xs.per_row, y = ys.origin + row * ys.per_row;
    for (int column = 0; column < width; column++, x += xs.per_column, y += ys.per_column) {
        two_pixels sample = {0};
        if ((uint32_t)(x + ONE / 2) < (uint32_t)(xs.last + ONE) &&
            (uint32_t)(y + ONE / 2) < (uint32_t)(ys.last + ONE)) {
            int near_x = (smaller(larger(x, 0), xs.last) + 128) >> 8,
                near_y = (smaller(larger(y, 0), ys.last) + 128) >> 8;
            const uint8_t *corner = patch + (near_y >> 8) * PATCH_STRIDE + (near_x >> 8) * 3;
            two_wide_pixels left = mix(load_two(corner), load_two(corner + PATCH_STRIDE), near_y & 255);
            two_wide_pixels right = __builtin_shufflevector(left, left, 3, 4, 5, 6, 7, 0, 1, 2);
            sample = __builtin_convertvector(mix(left, right, near_x & 255), two_pixels);
        }
        memcpy(samples + 3 * column, &sample, sizeof sample);
    }
    memcpy(rgb, samples, 3 * (size_t)width);
}

static void warp_tile(const warp_job *job, const grid_axis grid[2], area tile, workspace *space) {
    walk xs, ys;
    const uint8_t *patch = NULL;
    if (plan_walk(&grid[0], tile, &xs) && plan_walk(&grid[1], tile, &ys)) {
        patch = space->patch;
        area cells = {xs.cells.first, ys.cells.first, xs.cells.end - xs.cells.first, ys.cells.end - ys.cells.first};
        if (grid->cell_size == 1) patch = convert_around(&job->source, cells, space->patch, PATCH_STRIDE);
        else average_cells(&job->source, grid, xs.cells, ys.cells, space);
    }
    for (int row = 0; row < tile.height; row++) {
        uint8_t *rgb = job->target.rgb + (size_t)(tile.y + row) * job->target.stride + 3 * tile.x;
        if (patch) sample_row(patch, xs, ys, row, tile.width, rgb);
        else memset(rgb, 0, 3 * (size_t)tile.width);
    }
}

uint32_t edgert_warp_items(const warp_job *job) {
    return (uint32_t)(divide_up((int)job->target.width, TILE) * divide_up((int)job->target.height, TILE));
}

void edgert_warp(void *const *arguments, int32_t begin, int32_t end, void *scratch) {
    const warp_job *job = arguments[0];
    const frame *source = &job->source;
    const canvas *target = &job->target;
    int sideways = is_sideways(source), extents[] = {(int)source->width, (int)source->height};
    double step = length_of(job->step_x, job->step_y);
    grid_axis x = upright_axis(extents[sideways], job->origin_x, job->step_x, -job->step_y, step, target);
    grid_axis y = upright_axis(extents[!sideways], job->origin_y, job->step_y, job->step_x, step, target);
    grid_axis grid[2];
    grid[sideways] = reverses_x(source) ? reversed(x) : x;
    grid[!sideways] = reverses_y(source) ? reversed(y) : y;

    int width = (int)target->width, height = (int)target->height, tiles_across = divide_up(width, TILE);
    for (int item = begin; item < end; item++) {
        int left = item % tiles_across * TILE, top = item / tiles_across * TILE;
        warp_tile(job, grid, (area){left, top, smaller(TILE, width - left), smaller(TILE, height - top)}, scratch);
    }
}
