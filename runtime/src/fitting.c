#include "fitting.h"

#include <math.h>
#include <string.h>

#include "cpu.h"
#include "develop.h"
#include "error.h"

enum { MINIATURE_SIDE = 128, TEMPLATE_SIDE = 112 };

/* InsightFace's. */
static const double TEMPLATE[10] = {38.2946, 51.6963, 73.5318, 51.5014, 56.0252,
                                    71.7366, 41.5493, 92.3655, 70.7299, 92.2041};

bool edgert_can_fit(const edgert_task *task) {
    return task->width - 1 < MAX_PIXEL_SIDE && task->height - 1 < MAX_PIXEL_SIDE &&
           (task->crop_fraction == 0 || (task->crop_fraction >= 0.1 && task->crop_fraction <= 1));
}

static edgert_status paint(cpu_backend *cpu, shim_call call, canvas target, edgert_error *error) {
    if (cpu) return edgert_cpu_call(cpu, call, error);
    pages scratch;
    TRY(edgert_pages_reserve(&scratch, edgert_frame_scratch(target.width, target.height), "resizing", error));
    *(int32_t *)(void *)scratch.bytes = -1;
    call.function(&call.job, 0, (int32_t)call.items, scratch.bytes);
    edgert_pages_free(&scratch);
    return EDGERT_OK;
}

static edgert_status resize(cpu_backend *cpu, resize_job job, edgert_error *error) {
    return paint(cpu, (shim_call){edgert_resize, &job, edgert_resize_items(&job)}, job.target, error);
}

static canvas part_of(const painter *brush, view part) {
    size_t stride = (size_t)brush->task->width * 3;
    return (canvas){brush->rgb + part.top * stride + part.left * 3, part.width, part.height, stride};
}

static canvas whole(const painter *brush) {
    return part_of(brush, (view){.width = brush->task->width, .height = brush->task->height});
}

/* timm and torchvision resize the whole picture, and then crop whole pixels. Resampling just the crop's box, placed
 * with their rounding, gives the same pixels for less work. */
static void crop_axis(uint32_t side, uint32_t other_side, uint32_t wanted, uint32_t other_wanted, double fraction,
                      double *begin, double *end) {
    uint64_t least = (uint64_t)(wanted / fraction), resized = (uint64_t)(other_wanted / fraction) * side / other_side;
    if (resized < least) resized = least;
    uint64_t spare = resized - wanted, offset = spare / 2 + (spare % 4 == 3); /* halves go to the even side */
    *begin = (double)(offset * side) / (double)resized;
    *end = (double)((offset + wanted) * side) / (double)resized;
}

edgert_status edgert_paint_fitted(const painter *brush, edgert_error *error) {
    const edgert_task *task = brush->task;
    uint32_t width = upright_width(&brush->source), height = upright_height(&brush->source);
    resize_job job = {brush->source, whole(brush), 0, 0, width, height, task->bicubic};
    bool already_fitted = task->crop_is_default && width == task->width && height == task->height;
    if (task->crop_fraction > 0 && !already_fitted) {
        crop_axis(width, height, task->width, task->height, task->crop_fraction, &job.left, &job.right);
        crop_axis(height, width, task->height, task->width, task->crop_fraction, &job.top, &job.bottom);
    }
    return resize(brush->cpu, job, error);
}

static view scaled(const frame *source, double scale) {
    double width = upright_width(source) * scale + 0.5, height = upright_height(source) * scale + 0.5;
    return (view){.width = width < 1 ? 1 : (uint32_t)width, .height = height < 1 ? 1 : (uint32_t)height};
}

view_layout edgert_place_views(const painter *brush) {
    const edgert_task *task = brush->task;
    double across = (double)task->width / upright_width(&brush->source);
    double down = (double)task->height / upright_height(&brush->source), scale = across < down ? across : down;
    if (task->letterbox == EDGERT_STRETCHED)
        return (view_layout){{{.width = task->width, .height = task->height}}, 1, 1};
    if (task->faces && scale > 1) scale = 1;
    view full = scaled(&brush->source, scale);
    if (task->letterbox == EDGERT_CENTRED) {
        full.left = (task->width - full.width) / 2;
        full.top = (task->height - full.height) / 2;
    }
    uint32_t short_side = full.width < full.height ? full.width : full.height;
    if (task->largest_face == 0 || short_side <= task->largest_face || short_side <= MINIATURE_SIDE)
        return (view_layout){{full}, 1, 1};

    /* A face that fills this frame would be missed. */
    double shrink = (double)MINIATURE_SIDE / short_side;
    view miniature = scaled(&brush->source, scale * shrink);
    miniature.smallest_face = (float)(0.8 * task->largest_face * shrink);
    if (full.height + VIEW_GAP + miniature.height <= task->height) miniature.top = full.height + VIEW_GAP;
    else if (full.width + VIEW_GAP + miniature.width <= task->width) miniature.left = full.width + VIEW_GAP;
    return (view_layout){{full, miniature}, 2, miniature.top || miniature.left ? 1 : 2};
}

edgert_status edgert_paint_views(const painter *brush, const view *views, uint32_t count, edgert_error *error) {
    canvas all = whole(brush);
    uint8_t *next = all.rgb, *end = all.rgb + all.height * all.stride, *row = part_of(brush, views[0]).rgb;
    for (uint32_t left = views[0].height; left > 0; left--, row += all.stride) {
        if (row > next) memset(next, brush->task->padding, (size_t)(row - next));
        next = row + views[0].width * 3;
    }
    memset(next, brush->task->padding, (size_t)(end - next));
    resize_job job = {brush->source,       all, 0, 0, upright_width(&brush->source), upright_height(&brush->source),
                      brush->task->bicubic};
    for (uint32_t number = 0; number < count; number++) {
        job.target = part_of(brush, views[number]);
        TRY(resize(brush->cpu, job, error));
    }
    return EDGERT_OK;
}

bool edgert_align(const edgert_task *task, const float *landmarks, alignment *fit) {
    double scale = (double)task->height / TEMPLATE_SIDE, shift = ((double)task->width - task->height) / 2;
    double centre[2] = {0}, template_centre[2] = {0};
    for (int at = 0; at < 10; at++) {
        centre[at % 2] += (double)landmarks[at] / 5;
        template_centre[at % 2] += TEMPLATE[at] * scale / 5;
    }
    /* For complex points, a similarity is a straight line. The step is the inverse of its slope. */
    double spread = 0, real = 0, imaginary = 0;
    for (int at = 0; at < 10; at += 2) {
        double x = (double)landmarks[at] - centre[0], y = (double)landmarks[at + 1] - centre[1];
        double u = TEMPLATE[at] * scale - template_centre[0], v = TEMPLATE[at + 1] * scale - template_centre[1];
        spread += x * x + y * y;
        real += x * u + y * v;
        imaginary += x * v - y * u;
    }
    double gain = spread / (real * real + imaginary * imaginary), step_x = real * gain, step_y = -imaginary * gain;
    double column = template_centre[0] + shift, row = template_centre[1];
    *fit = (alignment){centre[0] - step_x * column + step_y * row, centre[1] - step_y * column - step_x * row, step_x,
                       step_y};
    return isfinite(fit->origin_x + fit->origin_y + step_x + step_y);
}

edgert_status edgert_paint_aligned(const painter *brush, alignment fit, edgert_error *error) {
    warp_job job = {brush->source, whole(brush), fit.origin_x, fit.origin_y, fit.step_x, fit.step_y};
    return paint(brush->cpu, (shim_call){edgert_warp, &job, edgert_warp_items(&job)}, job.target, error);
}

edgert_status edgert_frame_fit(const edgert_frame *given, const edgert_task *task, const float *landmarks, void *rgb,
                               edgert_error *error) {
    if (!task || !rgb || !edgert_can_fit(task))
        return edgert_fail(error, EDGERT_BAD_ARGUMENT,
                           "Fitting needs room for the result, sides from 1 to %d, and a crop of 0 or 0.1 to 1.",
                           MAX_PIXEL_SIDE);
    if (!edgert_cpu_has(CPU_VECTORS, strlen(CPU_VECTORS)))
        return edgert_fail(error, EDGERT_UNSUPPORTED, "Fitting a frame needs the CPU feature " CPU_VECTORS ".");
    painter brush = {.task = task, .rgb = rgb};
    TRY(edgert_frame_read(given, &brush.source, error));
    alignment fit;
    if (landmarks) {
        if (!edgert_align(task, landmarks, &fit))
            return edgert_fail(error, EDGERT_BAD_ARGUMENT, "The landmarks are no face.");
        TRY(edgert_paint_aligned(&brush, fit, error));
        if (task->kind == EDGERT_EMBED) edgert_develop(&brush);
        return EDGERT_OK;
    }
    if (task->kind != EDGERT_DETECT) return edgert_paint_fitted(&brush, error);
    view_layout layout = edgert_place_views(&brush);
    return edgert_paint_views(&brush, layout.views, 1, error);
}
