/* Evens out a poor exposure, which an embedder would otherwise take for part of who somebody is. */
#pragma once

#include "fitting.h"

/* Raises the contrast of the aligned face that has been painted, and smooths its grain. A well-lit, quiet face stays
 * as it is. */
void edgert_develop(const painter *brush);
