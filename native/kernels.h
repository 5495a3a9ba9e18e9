/* Loading a bundle's machine code, with no file on any disk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Computes the items from `begin` up to `end`. docs/bundle-format.md has the whole contract. */
typedef void kernel(void *const *arguments, int32_t begin, int32_t end, void *scratch);

/* Loads an ELF shared object. On failure it returns NULL, and `cause` holds until the thread's next call. */
void *edgert_kernels_load(const uint8_t *code, size_t size, const char **cause);

/* NULL if there is no such symbol. */
kernel *edgert_kernels_find(void *library, const char *symbol);

/* Accepts NULL. */
void edgert_kernels_unload(void *library);
