/* Large buffers, taken straight from the kernel: zeroed, page-aligned, and really given back when freed. */
#pragma once

#include "edgert.h"

typedef struct pages {
    uint8_t *bytes;
    size_t size;
} pages;

/* One more byte than `size` can be read, and is zero, so that text ends and an empty buffer has an address. */
edgert_status edgert_pages_allocate(pages *buffer, size_t size, const char *purpose, edgert_error *error);

/* The same, for room that is seldom all used: only the pages that are touched take memory. */
edgert_status edgert_pages_reserve(pages *buffer, size_t size, const char *purpose, edgert_error *error);

/* Accepts a buffer that is all zeros, and leaves it so. */
void edgert_pages_free(pages *buffer);
