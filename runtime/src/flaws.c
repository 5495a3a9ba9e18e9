#include "flaws.h"

#define MIN_SIDE 46.0      /* of the aligned square in the frame; a detector's box is then about 32 pixels wide */
#define MAX_TURN 0.6f      /* the nose's distance from the midline, in distances between the eyes */
#define MIN_SHARPNESS 0.04 /* sharp photos score 0.06 to 0.26; near 0.02, any two faces look alike to an embedder */

enum { LEFT_EYE = 0, RIGHT_EYE = 2, NOSE = 4, LEFT_CORNER = 6, RIGHT_CORNER = 8, GRID = 72 };

static bool is_turned(const float *points) {
    float across[2], midline[2], nose[2];
    for (int axis = 0; axis < 2; axis++) {
        float eyes = (points[LEFT_EYE + axis] + points[RIGHT_EYE + axis]) / 2;
        across[axis] = points[RIGHT_EYE + axis] - points[LEFT_EYE + axis];
        midline[axis] = (points[LEFT_CORNER + axis] + points[RIGHT_CORNER + axis]) / 2 - eyes;
        nose[axis] = points[NOSE + axis] - eyes;
    }
    float offset = nose[1] * midline[0] - nose[0] * midline[1];
    return !(offset * offset < MAX_TURN * MAX_TURN * (midline[0] * midline[0] + midline[1] * midline[1]) *
                                   (across[0] * across[0] + across[1] * across[1]));
}

const char *edgert_pose_flaw(const painter *brush, const float *landmarks, alignment fit) {
    double least_step = MIN_SIDE / brush->task->height;
    if (fit.step_x * fit.step_x + fit.step_y * fit.step_y < least_step * least_step) return "too small";
    float sides[] = {(float)upright_width(&brush->source), (float)upright_height(&brush->source)};
    for (int at = 0; at < 10; at++)
        if (landmarks[at] < 0 || landmarks[at] >= sides[at % 2]) return "cut off by the picture's edge";
    return is_turned(landmarks) ? "turned away" : NULL;
}

/* The mean square of the second difference, over `reach` cells in one direction. */
static double curvature(const float *cells, int rows, int columns, int down, int across) {
    int reach = down * GRID + across;
    double sum = 0;
    for (int row = down; row < rows - down; row++)
        for (const float *cell = cells + row * GRID + across; cell < cells + row * GRID + columns - across; cell++) {
            float bend = cell[-reach] + cell[reach] - 2 * *cell;
            sum += (double)(bend * bend);
        }
    return sum / ((rows - 2 * down) * (columns - 2 * across));
}

/* Sharpness is fine detail as a share of coarse detail around the eyes, nose and mouth, whatever the exposure. Blur
 * along one direction leaves the other sharp, so the worse direction counts. */
const char *edgert_detail_flaw(const painter *brush) {
    int width = (int)brush->task->width, height = (int)brush->task->height, top = height * 2 / 7, left = width * 3 / 14;
    int block = height < 112 ? 1 : height / 56; /* summing blocks keeps sensor noise from passing for detail */
    int rows = (height * 13 / 14 - top) / block, columns = (width * 11 / 14 - left) / block;
    if (columns > GRID) left += (columns - GRID) / 2 * block, columns = GRID;
    if (rows < 7 || columns < 7) return "too small";
    float cells[GRID * GRID];
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++) {
            const uint8_t *green = brush->rgb + ((top + row * block) * width + left + column * block) * 3 + 1;
            int sum = 0;
            for (int y = 0; y < block; y++)
                for (int x = 0; x < block; x++) sum += green[(y * width + x) * 3];
            cells[row * GRID + column] = (float)sum;
        }
    for (int down = 0; down < 2; down++)
        if (curvature(cells, rows, columns, down, !down) <
            MIN_SHARPNESS * (curvature(cells, rows, columns, 3 * down, 3 * !down) + 1))
            return "blurred";
    return NULL;
}
