/* Runs the resizes and warps that standard input describes, and writes each canvas to standard output. Each plane ends
 * at a guard page, and each canvas has its exact size. A job is run whole and then in shuffled pieces on
 * three threads' scratch; a difference, or a write between the canvas's rows, ends the program. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "frames.h"

enum { THREADS = 3, MAX_CANVAS_SIDE = 320, SOILED = 1 << 18, UNTOUCHED = 0xA5, PLANE_ROOM = 1 << 24, GUARD = 1 << 16 };
enum { BILINEAR, BICUBIC, WARP };

typedef struct request {
    double geometry[4];
    uint32_t kind, format, full_range, width, height, quarter_turns, strides[3], sizes[3];
    uint32_t canvas_width, canvas_height, canvas_stride, seed;
} request;

static void *scratch[THREADS];

static void require(bool condition, const char *complaint) {
    if (condition) return;
    fprintf(stderr, "%s\n", complaint);
    exit(1);
}

static void run(const request *asked, frame source, uint8_t *rgb, bool in_pieces) {
    const double *numbers = asked->geometry;
    canvas target = {rgb, asked->canvas_width, asked->canvas_height, asked->canvas_stride};
    resize_job resize = {source, target, numbers[0], numbers[1], numbers[2], numbers[3], asked->kind == BICUBIC};
    warp_job warp = {source, target, numbers[0], numbers[1], numbers[2], numbers[3]};
    bool warps = asked->kind == WARP;
    void *arguments[] = {warps ? (void *)&warp : &resize};
    int items = (int)(warps ? edgert_warp_items(&warp) : edgert_resize_items(&resize));
    int threads = in_pieces ? THREADS : 1;
    for (int thread = 0; thread < threads; thread++) {
        memset(scratch[thread], rand(), SOILED);
        *(int32_t *)scratch[thread] = -1;
    }
    /* As in the pool, pieces are taken from the front, and stolen from the back. */
    for (int begin = 0, end = items, thread = 0; begin < end; thread = rand() % 2 ? thread : rand() % threads) {
        int count = in_pieces ? 1 + rand() % (1 + (end - begin) / 2) : items;
        int first = rand() % 4 ? (begin += count) - count : (end -= count);
        (warps ? edgert_warp : edgert_resize)(arguments, first, first + count, scratch[thread]);
    }
}

int main(void) {
    for (int thread = 0; thread < THREADS; thread++)
        require(!posix_memalign(&scratch[thread], 64, edgert_frame_scratch(MAX_CANVAS_SIDE, MAX_CANVAS_SIDE)),
                "no memory");
    uint8_t *guards[3];
    for (int plane = 0; plane < 3; plane++) {
        uint8_t *room = mmap(NULL, PLANE_ROOM + GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(room != MAP_FAILED && !mprotect(guards[plane] = room + PLANE_ROOM, GUARD, PROT_NONE), "no guard page");
    }
    for (request asked; fread(&asked, sizeof asked, 1, stdin) == 1;) {
        frame source = {
            (frame_format)asked.format, asked.full_range, asked.width, asked.height, asked.quarter_turns, {0}, {0}};
        for (int plane = 0; plane < 3 && asked.sizes[plane]; plane++) {
            uint8_t *bytes = guards[plane] - asked.sizes[plane];
            require(fread(bytes, asked.sizes[plane], 1, stdin) == 1, "a plane is missing");
            source.planes[plane] = bytes;
            source.strides[plane] = asked.strides[plane];
        }
        size_t row = 3 * asked.canvas_width, size = (asked.canvas_height - 1) * asked.canvas_stride + row;
        uint8_t *whole = memset(malloc(size), UNTOUCHED, size), *pieces = memset(malloc(size), UNTOUCHED, size);
        srand(asked.seed);
        run(&asked, source, whole, false);
        run(&asked, source, pieces, true);
        require(memcmp(whole, pieces, size) == 0, "dividing the items changed the result");
        for (size_t start = 0; start < size; start += asked.canvas_stride) {
            fwrite(whole + start, row, 1, stdout);
            for (size_t at = start + row; at < start + asked.canvas_stride && at < size; at++)
                require(whole[at] == UNTOUCHED, "a byte outside the canvas was written");
        }
        free(whole);
        free(pieces);
    }
    return 0;
}
