#include "develop.h"

#include <stdlib.h>

/* In levels of green around the eyes, nose and mouth: their standard deviation, and that of one pixel's noise. */
enum { MIN_CONTRAST = 20, MAX_GRAIN = 4, MAX_GAIN = 8 };

/* Weights of 1, 2 and 1 along a line of `count` levels. */
static void smooth(uint8_t *level, int count, int step) {
    for (int before = *level; count--; level += step) {
        int own = *level;
        *level = (uint8_t)((before + 2 * own + level[count ? step : 0] + 2) / 4);
        before = own;
    }
}

void edgert_develop(const painter *brush) {
    int width = (int)brush->task->width, height = (int)brush->task->height, stride = width * 3;
    int64_t count = 0, sum = 0, squares = 0, grain = 0;
    for (int row = height * 2 / 7 + 1; row < height * 13 / 14; row++)
        for (int column = width * 3 / 14 + 1; column < width * 11 / 14; column++) {
            const uint8_t *green = brush->rgb + row * stride + column * 3 + 1;
            count++;
            sum += *green;
            squares += *green * *green;
            grain += abs(*green - green[-3] - green[-stride] + green[-stride - 3]);
        }
    if (!count) return;
    double mean = (double)sum / (double)count, variance = (double)squares / (double)count - mean * mean, gain = 1;
    while (gain < MAX_GAIN && gain * gain * variance < MIN_CONTRAST * MIN_CONTRAST) gain += 1.0 / 64;
    if (gain > 1) {
        uint8_t curve[256];
        for (int level = 0; level < 256; level++) {
            double raised = (level - mean) * gain + 128.5 + (mean - 128) / gain;
            curve[level] = (uint8_t)(raised < 0 ? 0 : raised > 255 ? 255 : raised);
        }
        for (int at = 0; at < height * stride; at++) brush->rgb[at] = curve[brush->rgb[at]];
    }
    if ((double)grain * gain <= 2.0 * MAX_GRAIN * (double)count) return;
    for (int at = 0; at < stride; at++) smooth(brush->rgb + at, height, stride);
    for (int at = 0; at < height * 3; at++) smooth(brush->rgb + at / 3 * stride + at % 3, width, 3);
}
