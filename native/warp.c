/* Bilinear samples of a grid of cells. A cell is a pixel, or, for a step of 2 or more, the average of a square of them.
 * An item is a tile of the canvas. It works out the cells that it needs, its patch, and then samples those.
 *
 * A turned frame is sampled as it is stored, with the origin and the step turned instead.
 */
#include "frame_pixels.h"
#include "vectors.h"

enum {
    TILE_WIDTH = 56, /* eight tiles make a face */
    TILE_HEIGHT = 28,
    PATCH_SIDE = 128, /* a tile's diagonal at less than 2 cells a step, and the cells at its ends */
    PATCH_STRIDE = 3 * (PATCH_SIDE + LANES),
    BAND = 16,     /* rows of pixels that are added up at a time */
    ONE = 1 << 16, /* a cell, in fixed point */
};

/* One pixel, or two, in a short vector. What is in the spare lanes does not matter. */
typedef float float_pixel __attribute__((vector_size(16)));
typedef four_integers integer_pixel;
typedef eight_words two_pixels;

/* The grid along one of the stored frame's sides, and where the samples fall on it. */
typedef struct grid_axis {
    int extent, cells;
    double cell_size, start;            /* in pixels; the first cell and the last may reach past the frame */
    double origin, per_column, per_row; /* in cells, whose centres are at halves */
    double middle;                      /* of the current tile */
    span patch;                         /* the cells that it needs */
} grid_axis;

typedef struct workspace {
    int32_t executors_word;
    grid_axis x, y;
    int edges[PATCH_SIDE + 1];      /* the first pixel of each column of the patch */
    float_pixel shares[PATCH_SIDE]; /* one over its width */
    float_pixel averages[PATCH_SIDE];
    _Alignas(64) uint8_t patch[(PATCH_SIDE + 1) * PATCH_STRIDE];
    _Alignas(64) uint16_t band[]; /* the sums of its columns, and then its RGB */
} workspace;

static double magnitude(double value) { return __builtin_fabs(value); }

/* Rounds down to a position from 0 to `high`. NaN gives 0. */
__attribute__((noinline)) static int clamp(double value, int high) {
    return value >= high ? high : value > 0 ? (int)value : 0;
}

/* Where one cell would hold any frame, this is only near the length, so that it cannot overflow. */
static double length_of(double x, double y) {
    double length = magnitude(x) > magnitude(y) ? magnitude(x) : magnitude(y), square = x * x + y * y;
    if (length > (double)MAX_FRAME_SIDE || square == 0) return length;
    for (int round = 0; round < 6; round++)
        length = (length + square / length) / 2; /* Heron's method, for want of libm */
    return length;
}

/* Cells are laid from the upright corner of the pixels in reach, as they were for the embeddings that users' galleries
 * hold. Laid otherwise, they would give slightly different ones. */
SETUP static void lay_grid(grid_axis *along, const warp_job *job, int side) {
    double origin = (side ? job->origin_y : job->origin_x) + 0.5, step = length_of(job->step_x, job->step_y);
    double per_column = side ? job->step_y : job->step_x, per_row = side ? job->step_x : -job->step_y;
    double corner = origin - 0.5 * (per_column + per_row), size = step;
    if (per_column < 0) corner += per_column * job->target.width;
    if (per_row < 0) corner += per_row * job->target.height;
    int extent = upright_extent(&job->source, side), start = 0;
    if (step <= (double)MAX_FRAME_SIDE) {
        int pixels_a_side = larger((int)step, 1), first_pixel = clamp(corner - step - 2, extent - 1);
        start = first_pixel - divide_up(first_pixel, pixels_a_side) * pixels_a_side;
        size = pixels_a_side;
    }
    int cells = clamp((extent - 1 - start) / size, extent) + 1;
    *along =
        (grid_axis){extent, cells, size, start, (origin - start) / size, per_column / size, per_row / size, 0, {0, 0}};
    if (!is_reversed(&job->source, side)) return;
    along->start = extent - start - cells * size;
    along->origin = cells - along->origin;
    along->per_column = -along->per_column;
    along->per_row = -along->per_row;
}

/* Returns false if all the tile's samples are off the grid. */
__attribute__((noinline)) static bool place_tile(grid_axis *along, area tile) {
    double across = (tile.width - 1) * along->per_column / 2, down = (tile.height - 1) * along->per_row / 2;
    double middle = along->origin + tile.x * along->per_column + tile.y * along->per_row + across + down;
    double radius = magnitude(across) + magnitude(down);
    along->middle = middle;
    along->patch =
        (span){clamp(middle - radius - 0.5, along->cells - 1), clamp(middle + radius + 0.5, along->cells - 1) + 1};
    return middle + radius >= 0 && middle - radius < along->cells;
}

/* The cells of a row of the patch that the samples touch. A rotated tile leaves up to half of its patch alone. It is
 * the part that two strips have in common, one at right angles to its rows, and one to its columns. */
static span touched_cells(const grid_axis *xs, const grid_axis *ys, area tile, int row) {
    span cells = xs->patch;
    for (int strip = 0; strip < 2; strip++) {
        double x = strip ? xs->per_row : xs->per_column, y = strip ? ys->per_row : ys->per_column;
        if (magnitude(x) < 0.01) continue;
        double steps = (strip ? tile.height : tile.width) - 1, centre = xs->middle - (row + 0.5 - ys->middle) * y / x;
        double radius = (steps / 2 * (x * x + y * y) + 1.01 * (magnitude(x) + magnitude(y))) / magnitude(x);
        cells = (span){larger(cells.first, clamp(centre - radius + 0.5, cells.end)),
                       clamp(centre + radius + 0.5, cells.end)};
    }
    return (span){cells.first - xs->patch.first, cells.end - xs->patch.first};
}

/* The first pixel of a cell. */
static int edge_of(const grid_axis *along, int cell) {
    return cell == along->cells ? along->extent : clamp(along->start + cell * along->cell_size, along->extent);
}

/* Converts an area, widened to whole vectors where the frame has room. Returns where its first pixel went. */
static uint8_t *convert_around(const frame *source, area part, uint8_t *rgb, size_t stride) {
    int x = part.x & ~1, width = divide_up(part.x + part.width - x, LANES) * LANES;
    edgert_frame_convert(source, (area){x, part.y, smaller(width, (int)source->width - x), part.height}, rgb, stride);
    return rgb + 3 * (part.x - x);
}

/* Leaves the sum of each of an area's columns in the band. */
INLINE void add_rows(const frame *source, area part, uint16_t *sums) {
    size_t stride = 3 * LANES * ((size_t)part.width / LANES + 2);
    const uint8_t *rgb = convert_around(source, part, (uint8_t *)(sums + stride), stride);
    for (const uint8_t *end = rgb + 3 * part.width; rgb < end; rgb += LANES, sums += LANES) {
        unsigned_words low = load_as_words(rgb), high = load_as_words(rgb + LANES / 2);
        for (size_t row = 1; row < (size_t)part.height; row++) {
            low += load_as_words(rgb + row * stride);
            high += load_as_words(rgb + row * stride + LANES / 2);
        }
        *(unsigned_words *)sums = low;
        *(unsigned_words *)(sums + LANES / 2) = high;
    }
}

/* Averages some cells of one row of the patch, whose pixels are in `rows`. */
INLINE void average_row(const frame *source, span cells, span rows, workspace *space, uint8_t *rgb) {
    const int *edges = space->edges;
    float row_share = 1 / (float)(rows.end - rows.first);
    for (int y = rows.first; y < rows.end; y += BAND) {
        area band = {edges[cells.first], y, edges[cells.end] - edges[cells.first], smaller(BAND, rows.end - y)};
        add_rows(source, band, space->band);
        const uint16_t *sums = space->band;
        float kept = y + BAND < rows.end; /* the last band leaves zeros for the next row */
        int x = band.x;
        for (ptrdiff_t cell = cells.first; cell < cells.end; cell++) {
            integer_pixel total = {0};
            do {
                total += load_four_words(sums);
                sums += 3;
            } while (++x < edges[cell + 1]);
            float_pixel average =
                space->averages[cell] + __builtin_convertvector(total, float_pixel) * space->shares[cell];
            space->averages[cell] = average * kept;
            integer_pixel nearest = __builtin_convertvector(average * row_share + 0.5f, integer_pixel);
            store_eight_bytes(rgb + 3 * cell, as_words(nearest));
        }
    }
}

/* Returns the patch's first cell. */
VECTORISED static const uint8_t *fill_patch(const frame *source, area tile, workspace *space) {
    span xs = space->x.patch, ys = space->y.patch;
    if (space->x.cell_size == 1)
        return convert_around(source, (area){xs.first, ys.first, xs.end - xs.first, ys.end - ys.first}, space->patch,
                              PATCH_STRIDE);
    space->edges[0] = edge_of(&space->x, xs.first);
    for (int cell = 0; cell < xs.end - xs.first; cell++) {
        space->edges[cell + 1] = edge_of(&space->x, xs.first + cell + 1);
        space->averages[cell] = (float_pixel){0};
        space->shares[cell] = (float_pixel){0} + 1 / (float)(space->edges[cell + 1] - space->edges[cell]);
    }
    for (int row = ys.first; row < ys.end; row++) {
        span cells = touched_cells(&space->x, &space->y, tile, row),
             rows = {edge_of(&space->y, row), edge_of(&space->y, row + 1)};
        if (cells.first < cells.end)
            average_row(source, cells, rows, space, space->patch + (row - ys.first) * PATCH_STRIDE);
    }
    return space->patch;
}

/* A row of samples along one axis, in fixed point from the centre of the patch's first cell. */
typedef struct walk {
    int32_t position, step;
    uint32_t last; /* the last cell's centre */
} walk;

static walk walk_of(const grid_axis *along, int column, int row) {
    double position = along->origin + column * along->per_column + row * along->per_row - along->patch.first - 0.5;
    return (walk){(int32_t)(position * (double)ONE) + ONE / 512, /* which rounds it to the nearest 256th */
                  (int32_t)(along->per_column * (double)ONE),
                  (uint32_t)(along->patch.end - along->patch.first - 1) * ONE};
}

/* The grid ends half a cell past its outer centres, and their colour holds up to there. */
static bool move_inside(uint32_t *position, uint32_t last) {
    if (*position + ONE / 2 - ONE / 512 >= last + ONE) return false;
    if (*position > last) *position = (int32_t)*position < 0 ? 0 : last;
    return true;
}

/* From `a` towards `b`, by 256ths. */
INLINE two_pixels mix(two_pixels a, two_pixels b, uint16_t share) { return ((a << 8) + (b - a) * share + 128) >> 8; }

/* It writes up to 5 bytes too many. */
VECTORISED static void sample_row(const uint8_t *patch, walk xs, walk ys, int width, uint8_t *rgb) {
    for (; width > 0; width--, rgb += 3, xs.position += xs.step, ys.position += ys.step) {
        uint32_t x = (uint32_t)xs.position, y = (uint32_t)ys.position;
        two_pixels sample = {0};
        if (__builtin_expect(x <= xs.last && y <= ys.last, true) ||
            (move_inside(&x, xs.last) && move_inside(&y, ys.last))) {
            const uint8_t *corner = patch + y / ONE * PATCH_STRIDE + x / ONE * 3;
            two_pixels left = mix(load_eight_bytes(corner), load_eight_bytes(corner + PATCH_STRIDE), (uint8_t)(y >> 8));
            two_pixels right = __builtin_shufflevector(left, left, 3, 4, 5, 6, 7, 0, 1, 2);
            sample = mix(left, right, (uint8_t)(x >> 8));
        }
        store_eight_bytes(rgb, sample);
    }
}

static void warp_tile(const warp_job *job, area tile, workspace *space) {
    bool on_grid = place_tile(&space->x, tile) && place_tile(&space->y, tile);
    const uint8_t *patch = on_grid ? fill_patch(&job->source, tile, space) : NULL;
    uint8_t samples[3 * TILE_WIDTH + 5] = {0};
    for (int row = tile.y; row < tile.y + tile.height; row++) {
        if (on_grid)
            sample_row(patch, walk_of(&space->x, tile.x, row), walk_of(&space->y, tile.x, row), tile.width, samples);
        memcpy(job->target.rgb + (size_t)row * job->target.stride + 3 * tile.x, samples, 3 * (size_t)tile.width);
    }
}

uint32_t edgert_warp_items(const warp_job *job) {
    return (uint32_t)(divide_up((int)job->target.width, TILE_WIDTH) * divide_up((int)job->target.height, TILE_HEIGHT));
}

void edgert_warp(void *const *arguments, int32_t begin, int32_t end, void *scratch) {
    const warp_job *job = arguments[0];
    workspace *space = scratch;
    lay_grid(&space->x, job, is_sideways(&job->source));
    lay_grid(&space->y, job, !is_sideways(&job->source));
    int width = (int)job->target.width, height = (int)job->target.height, tiles_across = divide_up(width, TILE_WIDTH);
    for (int item = begin; item < end; item++) {
        int left = item % tiles_across * TILE_WIDTH, top = item / tiles_across * TILE_HEIGHT;
        warp_tile(job, (area){left, top, smaller(TILE_WIDTH, width - left), smaller(TILE_HEIGHT, height - top)}, space);
    }
}
