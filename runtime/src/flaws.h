/* Why a face's embedding should not be trusted. Each function returns the reason, or NULL. */
#pragma once

#include "fitting.h"

const char *edgert_pose_flaw(const painter *brush, const float *landmarks, alignment fit);

/* Looks at the aligned face that has been painted. */
const char *edgert_detail_flaw(const painter *brush);
