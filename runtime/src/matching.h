/* Compares counted outputs with a sample's as sets of rows, because near ties fall differently on each CPU. */
#pragma once

#include "run.h"

/* After a run: the largest gap between matched rows as a share of its scale, or infinity if too many have no match.
 * The outputs that share `output`'s count are judged together. */
double edgert_set_difference(const edgert_model *model, const uint8_t *sample, const request *call, uint32_t output);
