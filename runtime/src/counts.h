/* Outputs whose sizes depend on the data. */
#pragma once

#include "model.h"

/* A sample holds such an output's shape, and then some values from each of its first rows. */
enum { SAMPLE_ROWS = 128, SAMPLE_VALUES = 1024, SHAPE_SIZE = EDGERT_MAX_RANK * sizeof(uint32_t) };

typedef edgert_status page_source(pages *buffer, size_t size, const char *purpose, edgert_error *error);

/* Memory that is sized for bounds is only touched as far as it is used. */
static inline page_source *pages_for(const plan *layout) {
    return layout->header.count_count ? edgert_pages_reserve : edgert_pages_allocate;
}

/* The entry for an output's first counted axis, or NULL if it has none. */
const plan_count *edgert_first_count(const plan *layout, uint32_t output);

/* How many bytes a tensor takes in each sample. */
uint64_t edgert_sampled_size(const plan *layout, uint32_t tensor);

/* After a run: holds each count to its bound. */
edgert_status edgert_check_counts(const edgert_model *model, edgert_error *error);

/* After that: an output's true shape, in EDGERT_MAX_RANK sizes. */
void edgert_true_shape(const edgert_model *model, uint32_t output, uint32_t *shape);
