/* Runs a bundle's kernels with each argument, and the scratch, in a mapping of its own between unreadable pages, and
 * with inputs and weights read-only. A kernel that strays is killed. The result must have the bits of a normal run. */
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cpu.h"
#include "run.h"

enum { GUARD = 1 << 20, FILLER = 0xFF /* NaN, so that reading it shows in the result */ };

typedef struct guarded {
    uint8_t *inside, *bytes;
    size_t room, size;
} guarded;

/* Touches the guard before it, or else the one after it as nearly as `alignment` allows. */
static guarded guard(size_t size, size_t alignment, bool at_end) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
    uint8_t *all = mmap(NULL, room + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *inside = all + GUARD;
    assert(all != MAP_FAILED);
    assert(room == 0 /* which QEMU refuses */ || mprotect(inside, room, PROT_READ | PROT_WRITE) == 0);
    memset(inside, FILLER, room);
    return (guarded){inside, inside + (at_end ? (room - size) / alignment * alignment : 0), room, size};
}

static void release(guarded buffer) {
    for (uint8_t *at = buffer.inside; at < buffer.bytes; at++) assert(*at == FILLER);
    for (uint8_t *at = buffer.bytes + buffer.size; at < buffer.inside + buffer.room; at++) assert(*at == FILLER);
    munmap(buffer.inside - GUARD, buffer.room + 2 * GUARD);
}

static size_t alignment_of(const edgert_model *model, plan_argument argument) {
    if (argument.space == SPACE_INPUT) return model->element_sizes[argument.position];
    if (argument.space == SPACE_OUTPUT) return model->element_sizes[model->info.input_count + argument.position];
    return argument.space == SPACE_PIXELS ? 1 : argument.space >= SPACE_STATUS ? 4 : ALIGNMENT;
}

static void run_step(const edgert_model *model, uint32_t number, bool at_end) {
    const plan_step *step = &model->layout.steps[number];
    const bound_step *bound = &((cpu_backend *)model->cpu)->steps[number];
    guarded copies[step->argument_count], scratch = guard(model->info.scratch_size, ALIGNMENT, at_end);
    void *pointers[step->argument_count];
    bool written[step->argument_count];
    for (uint32_t at = 0; at < step->argument_count; at++) {
        plan_argument argument = model->layout.arguments[step->first_argument + at];
        copies[at] = guard(argument.size, alignment_of(model, argument), at_end);
        pointers[at] = bound->arguments[at] ? memcpy(copies[at].bytes, bound->arguments[at], argument.size) : NULL;
        if (argument.space != SPACE_ARENA && argument.space != SPACE_OUTPUT && argument.space != SPACE_STATUS)
            mprotect(copies[at].inside, copies[at].room, PROT_READ);
    }

    /* One pass makes a single call. The other makes two, the later items first, with the small cores' kernel. */
    fprintf(stderr, "step %u: %s\n", number, model->layout.strings + step->name);
    int32_t items = (int32_t)step->items, middle = at_end ? 0 : items / 2;
    *(int32_t *)scratch.bytes = -1;
    bound->kernels[!at_end](pointers, middle, items, scratch.bytes);
    if (middle) bound->kernels[1](pointers, 0, middle, scratch.bytes);

    for (uint32_t at = 0; at < step->argument_count; at++)
        written[at] = pointers[at] && memcmp(pointers[at], bound->arguments[at], copies[at].size) != 0;
    for (uint32_t at = 0; at < step->argument_count; at++) {
        if (written[at]) memcpy(bound->arguments[at], pointers[at], copies[at].size);
        release(copies[at]);
    }
    release(scratch);
}

/* A normal run leaves the arguments bound to the arrays here. */
static void check(edgert_model *model, bool from_pixels, bool at_end) {
    const edgert_info *info = &model->info;
    const void *inputs[info->input_count];
    plan_entry entry = from_pixels && model->layout.task.output_count ? model->layout.task : model->layout.run;
    void *outputs[entry.output_count], *expected[entry.output_count];
    size_t pixels_size = (size_t)info->pixel_height * info->pixel_width * 3;
    uint8_t *pixels = malloc(pixels_size + 1);
    for (size_t at = 0; at < pixels_size; at++) pixels[at] = (uint8_t)(at * 37);
    for (uint32_t at = 0; at < info->input_count; at++) inputs[at] = info->inputs[at].sample;
    for (uint32_t at = 0; at < entry.output_count; at++) outputs[at] = malloc(info->outputs[at].size);
    request call = {from_pixels ? NULL : inputs, from_pixels ? pixels : NULL, outputs, NULL};
    assert(edgert_run_entry(model, entry, &call, NULL) == EDGERT_OK);
    for (uint32_t at = 0; at < entry.output_count; at++) {
        expected[at] = memcpy(malloc(info->outputs[at].size), outputs[at], info->outputs[at].size);
        memset(outputs[at], FILLER, info->outputs[at].size);
    }
    for (uint32_t step = 0; step < entry.step_count; step++) run_step(model, step, at_end);
    for (uint32_t at = 0; at < entry.output_count; at++)
        assert(!memcmp(outputs[at], expected[at], info->outputs[at].size));
}

int main(int count, char **arguments) {
    assert(count == 3);
    edgert_options options = {.threads = 1, .device = EDGERT_DEVICE_CPU, .skip_check = true, .keep_sample = true};
    options.target = arguments[2];
    edgert_model *model;
    assert(edgert_open(arguments[1], &options, &model, NULL) == EDGERT_OK);
    cpu_flush_denormals();
    check(model, false, true);
    check(model, model->info.pixel_width > 0, false);
    run_step(model, 0, true); /* the picture's end too; it is still bound */
    return 0;
}
